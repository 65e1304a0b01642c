import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from firthmodels import FirthLogisticRegression
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, stats
from sklearn.datasets import load_breast_cancer

import jax_linclass as lc
from jax_linclass import files
from jax_linclass.solver import firth
from tests import oracle


def separated(n_classes=2, seed=0):
    x, y = oracle.draw(n_classes, seed, n=40, d=2)
    return np.c_[x * [1, 50] + [0, 900], (y == 1) & (np.arange(40) < 12)], y


@pytest.mark.parametrize("seed", range(3))
def test_two_classes_match_firthmodels(seed):
    x, y = separated(seed=seed)
    rng = np.random.default_rng(seed)
    more = (rng.integers(1, 4, 40), rng.normal(size=40) / 2) if seed else (None, None)
    tight = {"gtol": 1e-3, "xtol": 1e-5, "max_iter": 500, "backend": "numpy"}
    peer = FirthLogisticRegression(**tight).fit(x, y, *more).lrt()
    table = lc.summary(lc.fit_firth(x, y, *more), x, y, *more)
    ours = np.hstack([table.coefficient, table.standard_error, table.p_value, *table.interval])
    ends = peer.conf_int(method="pl", tol=1e-6, max_iter=200)
    theirs = np.r_[peer.coef_, peer.intercept_], peer.bse_, peer.lrt_pvalues_, ends
    oracle.assert_close(np.roll(ours, -1, axis=0), np.column_stack(theirs), 1e-4)


@given(st.lists(st.integers(0, 6), min_size=8, max_size=8), st.integers(2, 4))
@settings(max_examples=20)
def test_a_saturated_table_gains_half_a_row_in_each_cell(counts, n_classes):
    counts = np.reshape(counts, (2, 4))[:, :n_classes] + np.eye(2, n_classes)
    counts[0] += counts.sum(axis=0) == 0
    x, y = np.repeat([[0.0], [1.0]], n_classes, axis=0), np.tile(np.arange(n_classes), 2)
    result = lc.fit_firth(x, y, counts.ravel())
    shares = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
    oracle.assert_close(lc.predict_proba(result.params, [[0], [1]]), shares, 1e-6)
    errors = lc.standard_errors(result, x, y, counts.ravel(), reference=0).w[0, -1]
    assert errors == pytest.approx(np.sqrt((1 / (counts[:, [0, -1]] + 0.5)).sum()), 1e-5)


def test_three_classes_match_the_definition_by_autodiff():
    x, y = separated(3)
    design = np.c_[np.ones(40), x / [1, 50, 1] - [0, 18, 0]]

    def minus_log_likelihood(flat):
        z = jnp.c_[jnp.zeros(40), design @ flat.reshape(4, 2)]
        return -jax.nn.log_softmax(z)[np.arange(40), y].sum()

    def objective(flat):
        information = jax.hessian(minus_log_likelihood)(flat)
        return minus_log_likelihood(flat) - jnp.linalg.slogdet(information)[1] / 2

    def least(held, value):
        bounds = [(value, value) if place in held else (None, None) for place in range(8)]
        options = {"ftol": 1e-14, "gtol": 1e-8}
        return optimize.minimize(both, np.zeros(8), jac=True, bounds=bounds, options=options)

    result = lc.fit_firth(sparse.csr_array(design[:, 1:]), y)
    table = lc.summary(result, design[:, 1:], y, level=0.9)
    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(objective))
        best = least([], 0)
        rises = [2 * (least([6], end[3, 0]).fun - best.fun) for end in table.interval]
        at_zero, null = (2 * (least(held, 0).fun - best.fun) for held in ([6], range(2, 8)))
    oracle.assert_close(table.coefficient.ravel(), best.x, 1e-4)
    oracle.assert_close(np.array(rises), np.full(2, stats.chi2(1).ppf(0.9)), 1e-5)
    assert table.p_value[3, 0] == pytest.approx(stats.chi2(1).sf(at_zero), 1e-4)
    assert table.null_test[:2] == (pytest.approx(null, 1e-5), 6)
    assert result.objective * 40 == pytest.approx(best.fun)
    raw = lc.summary(lc.fit_firth(x, y), x, y, level=0.9)
    oracle.assert_close(raw.interval[0][1:] * [[1], [50], [1]], table.interval[0][1:], 1e-5)


def test_profile_intervals_cover_in_small_samples():
    """Exactly, over every table that two arms of 8 rows can give."""
    x, y, covered = [[0], [0], [1], [1]], [0, 1, 0, 1], np.ones((9, 9))
    for a, b in np.ndindex(9, 9):
        if 0 < a + b < 16:
            counts = [8 - a, a, 8 - b, b]
            low, high = lc.summary(lc.fit_firth(x, y, counts), x, y, counts).interval
            covered[a, b] = low[1, 0] < np.log(16) < high[1, 0]
    chances = (stats.binom(8, p).pmf(np.arange(9)) for p in (0.2, 0.8))
    assert 0.94 < next(chances) @ covered @ next(chances) < 0.99


def test_rare_classes_with_columns_of_their_own_are_fitted():
    """The first steps of Fisher's scoring are then far too long."""
    rng, y = np.random.default_rng(0), np.repeat(np.arange(6), [400, 300, 40, 20, 10, 3])
    x = rng.normal(size=(773, 3)) + 2 * rng.normal(size=(6, 3))[y]
    x = np.c_[x, (y == 5) | (rng.random(773) < 0.01), (y == 4) & (rng.random(773) < 0.5)]
    assert (lc.predict(lc.fit_firth(x, y).params, x) == y).mean() > 0.9


def test_the_better_of_two_local_optima_is_found(monkeypatch):
    x, y = load_breast_cancer(return_X_y=True)

    def log_likelihood(result):
        p = lc.predict_proba(result.params, x)
        design = np.c_[np.ones(len(x)), x] * np.sqrt(p.prod(axis=1, keepdims=True))
        return np.log(p[np.arange(len(y)), y]).sum() + np.log(np.linalg.svdvals(design)).sum()

    best = log_likelihood(lc.fit_firth(x, y))
    monkeypatch.setattr(firth, "RESTARTS", 0)
    assert best > log_likelihood(lc.fit_firth(x, y)) + 2


def test_what_it_cannot_do_is_refused():
    x, y = separated()
    with pytest.raises(ValueError, match=r"columns \[0, 3\] are not identified"):
        lc.fit_firth(np.c_[x, 2 * x[:, 0]], y)
    result = lc.fit_firth(x, y)
    with pytest.raises(ValueError, match="not the optimum of this data"):
        lc.summary(result, x[::-1], y)
    with pytest.raises(ValueError, match="no sandwich"):
        lc.summary(result, x, y, kind="sandwich")
    with pytest.raises(lc.ConvergenceError):
        lc.fit_firth(x, y, max_iter=1)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_table_gets_the_same_through_a_saved_model(n_classes, tmp_path):
    x, y = separated(n_classes)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "c": np.where(x[:, 2], "yes", "no"), "y": y})
    model = files.train(frame.assign(twice=2 * frame.a), "y", files.Settings(firth=True)).model
    files.save_model(model, tmp_path / "model")
    model, table = files.load_model(tmp_path / "model"), lc.summary(lc.fit_firth(x, y), x, y)
    found = files.inspect(model, {"y": "0"} if n_classes > 2 else None)
    oracle.assert_close(found.values[:-1], table.coefficient, 1e-5)
    oracle.assert_close(*((t.null_test, t.bic, t.test([1, 3])) for t in (found, table)), 1e-5)
    low, high = files.inspect(model).interval
    assert ((low < files.inspect(model).values) & (high > low))[:-1].all()
    if n_classes == 2:
        oracle.assert_close((low[:-1], high[:-1]), table.interval, 1e-5)
