"""Wide sparse rows under a weak penalty, as word counts are."""

import numpy as np
import pytest
from scipy import sparse

import jax_linclass as lc
from jax_linclass.inputs.batch import Batch
from jax_linclass.solver import objective
from jax_linclass.solver.preconditioners.offers import heavy_rows_of
from jax_linclass.solver.task import Options, open_task
from jax_linclass.solver.totals import add_up
from tests import oracle


def documents(n_classes, n=600, d=5000, seed=0):
    """Zipf's words, in documents of very unequal length. A tenth repeat another one."""
    rng = np.random.default_rng(seed)
    y, lengths = rng.integers(n_classes, size=n), np.int64(rng.lognormal(4, 1, n)) + 1
    shares = rng.lognormal(0, 0.5, (n_classes, d)) / np.arange(1, d + 1)
    x = rng.multinomial(lengths, (shares / shares.sum(axis=1, keepdims=True))[y])
    x[::10] = x[1::10] + (rng.random(x[::10].shape) < 1e-3)
    return x.astype(float), y


@pytest.mark.parametrize("bias", [True, False])
@np.errstate(all="ignore")
def test_the_inverse_is_that_of_the_diagonal_plus_the_heavy_rows(bias):
    x, y = documents(3, n=60, d=150)
    task = open_task(Batch(sparse.csr_array(x), y), 3, Options(bias=bias))
    rows, totals = task.rows(task.own_precision), add_up(task.data)
    problem = objective.pose(totals, task.coordinates, 1e-3, None, bias, x.dtype)
    point = objective.evaluate(rows, problem, objective.base_rates(problem, totals))
    inverse = heavy_rows_of(8, rows, problem, objective.probabilities_at(point))
    v = np.random.default_rng(0).normal(size=point.theta.shape)
    axes = np.stack([inverse.base.solve(axis + 0 * v) for axis in np.eye(v.shape[1])], axis=1)
    for base, part, line, solved in zip(axes, inverse.parts, v, inverse.solve(v)):
        assert part.shape[0] > 10
        expected = np.linalg.solve(np.eye(len(base)) + base @ (part.T @ part), base @ line)
        np.testing.assert_allclose(solved, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("n_classes", "budget"), [(2, 50), (4, 60)])
def test_a_weak_penalty_has_a_budget_of_iterations(n_classes, budget):
    """The diagonal alone takes 136 and 184."""
    x, y = documents(n_classes)
    result = lc.fit(sparse.csr_array(x), y, 1e-3)
    assert result.n_iter <= budget
    assert np.abs(oracle.gradient(result.params, x, y, 1e-3)[0]).max() < 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(3))
def test_awkward_rows_end_where_the_dense_fit_does(seed, dtype):
    """One huge cell, empty rows, rows with no weight, an offset and a class with no rows."""
    x, y = documents(3, n=200, d=3000, seed=seed)
    rng = np.random.default_rng(seed)
    x[5, 2000], x[20:25] = 10.0 ** (3 + 2 * seed), 0
    given = {"sample_weight": rng.integers(3, size=200), "offset": rng.normal(size=(200, 4))}
    found, expected = (
        lc.fit(store(x.astype(dtype)), y, 1e-2, n_classes=4, **given)
        for store in (sparse.csr_array, np.asarray)
    )
    assert found.objective == pytest.approx(expected.objective, rel=1e-6)


def test_a_path_and_many_labels_agree_with_single_fits():
    x, y = documents(3, n=200)
    x, labels = sparse.csr_array(x), y[:, None] == np.arange(2)
    single = [lc.fit(x, column, 1e-2).objective for column in labels.T]
    np.testing.assert_allclose(lc.fit_multilabel(x, labels, 1e-2).objective, single, rtol=2e-7)
    assert lc.path(x, labels[:, 0], [10, 0.1, 1e-2]).objective[-1] == pytest.approx(single[0])
