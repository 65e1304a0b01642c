"""Problems that have an optimum, however far off the start or however awkward the columns."""

import sys

import jax
import numpy as np
import pytest
from sklearn.datasets import load_wine

import jax_linclass as lc
from tests import oracle


def run(traced, x, y, **keywords):
    if not traced:
        return lc.fit(x, y, **keywords)
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, jax.jit(lambda x: lc.fit(x, y, **keywords))(x))


def assert_least(result, x, y, l2, offset=0):
    least = oracle.objective(oracle.newton(x, y, l2, offset=offset), x, y, l2, offset=offset)
    assert result.status == lc.Status.CONVERGED
    found = oracle.objective(result.params, x, y, l2, offset=offset)
    assert found == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize("l1", [0, 0.01])
@pytest.mark.parametrize("size", [1, 1e3, 1e12])
def test_any_start_arrives_about_as_soon_as_none(size, l1):
    x, y = load_wine(return_X_y=True)
    cold, rng = lc.fit(x, y, 0.01, l1), np.random.default_rng(0)
    start = lc.Params(size * rng.normal(size=(13, 3)), size * rng.normal(size=3))
    warm = lc.fit(x, y, 0.01, l1, init=start)
    assert warm.objective == pytest.approx(cold.objective, rel=1e-7)
    assert warm.n_iter <= cold.n_iter + 2


@pytest.mark.parametrize("traced", [False, True])
def test_offsets_that_make_every_row_certain(traced):
    x, y = oracle.draw(3)
    slopes = np.array([[300.0, -200, 0]])
    result = run(traced, x, y, l2=np.r_[0, 0.1, 0.1, 0.1], offset=x[:, :1] * slopes + [0, 0, 500])
    # The first column and the bias have no penalty, so they take the offsets away again.
    undone = lc.Params(result.params.w + np.eye(4, 1) * slopes, result.params.b + np.r_[0, 0, 500])
    assert_least(result._replace(params=undone), x, y, np.r_[0, 0.1, 0.1, 0.1])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_wide_smooth_signals_in_large_units(n_classes):
    amounts, y = oracle.draw(n_classes, n=40, d=6)
    waves = np.cos(np.outer(np.arange(6), np.linspace(0, 3, 3000)))
    x = 5e3 + 2e3 * amounts @ waves + np.random.default_rng(1).normal(0, 0.02, (40, 3000))
    left, lengths, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    narrow = (left * lengths)[:, :-1]
    least = oracle.objective(oracle.newton(narrow, y, 0.02), narrow, y, 0.02)
    assert oracle.objective(lc.fit(x, y, 0.02).params, x, y, 0.02) == pytest.approx(least, rel=1e-7)


def test_powers_of_a_column_in_raw_units():
    z, y = oracle.draw(3, n=150, d=2)
    x = np.concatenate([(z * [10, 1e4] + [50, 5e4]) ** power for power in range(1, 5)], axis=1)
    assert_least(lc.fit(x, y, 0.01), x, y, 0.01)
    net, ridge = lc.fit(x, y, 0.01, 0.01), oracle.newton(x, y, 0.01)
    assert net.objective <= oracle.objective(ridge, x, y, 0.01, 0.01)


def test_a_few_huge_rows_among_correlated_columns():
    x, y = oracle.draw(3, n=150, d=90)
    x = (x * np.geomspace(50, 1, 90)) @ np.linalg.qr(x[:90])[0]
    x[::30, :2] = 3000, -1000
    result = lc.fit(x, y, 1e-3)
    assert_least(result, x, y, 1e-3)
    assert result.n_iter < 100


@pytest.mark.parametrize("kind", ["total", "times"])
def test_a_float32_trace_proves_what_tables_often_hold(kind):
    x, y = oracle.draw(n=400, d=3)
    x = np.round(x * 1e3 + 5e3)
    x = np.c_[x, x.sum(axis=1) if kind == "total" else 1.7e9 + 3600 * np.arange(400)]
    x = x.astype(np.float32)
    result = jax.jit(lambda x: lc.fit(x, y, 0.01))(x)
    least = oracle.objective(oracle.newton(x, y, 0.01), x, y, 0.01)
    assert result.status == lc.Status.CONVERGED
    assert oracle.objective(result.params, x, y, 0.01) - least <= result.gap <= 1e-5 * least


def test_any_integer_is_an_iteration_limit():
    x, y = oracle.draw()
    assert_least(lc.fit(x, y, 0.1, max_iter=sys.maxsize), x, y, 0.1)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_gradient_of_a_sure_row_is_the_same_for_every_class(n_classes):
    for label in range(n_classes):
        b = 40 * np.eye(n_classes)[label] if n_classes > 2 else np.array([80.0 * label - 40])
        params = lc.Params(np.zeros((1, len(b)), "f"), b.astype("f"))
        slope = lc.grad(params, np.ones((1, 1), "f"), np.array([label])).b
        assert np.abs(slope).max() / np.exp(-40) == pytest.approx(n_classes - 1, rel=1e-5)
