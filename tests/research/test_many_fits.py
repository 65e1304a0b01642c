import jax
import numpy as np
import pytest
from scipy import sparse

import jax_linclass as lc
from jax_linclass.research.folds import make_folds
from jax_linclass.solver import many
from tests import oracle

KEY = jax.random.key(0)
X, Y = oracle.draw(3)


def lane(fits, i):
    return [part[i] for part in fits.params]


def test_path_is_at_the_optimum_in_the_order_given():
    grid = [0.01, 10.0, 1e-6]
    for x in (X, sparse.csr_array(X)):
        fits = lc.path(x, Y, l2=grid)
        assert fits.l2.tolist() == grid
        for i, l2 in enumerate(grid):
            oracle.assert_close(lane(fits, i), oracle.newton(X, Y, l2), 1e-6)


def test_automatic_grids_span_from_no_model_to_nearly_no_penalty():
    x, free = X * [1, 1e3, 1, 1], oracle.objective(oracle.newton(X, Y), X, Y)
    lasso, ridge = lc.path(x, Y, l1="auto"), lc.path(x, Y)
    assert not lasso.params.w[0].any() and lasso.params.w[1].any()
    assert oracle.objective(lane(ridge, -1), x, Y) < 1.001 * free < ridge.objective[0]
    assert oracle.objective(lane(lasso, -1), x, Y) < 1.02 * free
    for i, l1 in enumerate(lasso.l1):
        assert oracle.optimality_error(lane(lasso, i), x, Y, 0, l1) < 1e-5


def test_cross_validation_equals_separate_fits():
    numbers, grid, weight = np.arange(200) % 3 - 1, [3.0, 0.01], 1 + np.arange(200.0) % 5
    scores = lc.cross_validate(KEY, X, Y, l2=grid, folds=numbers, sample_weight=weight)
    for fold, point in np.ndindex(2, 2):
        held = numbers == fold
        params = oracle.newton(X[~held], Y[~held], grid[point], weight[~held])
        hits = oracle.proba(params, X[held]).argmax(axis=1) == Y[held]
        assert scores.accuracy[fold, point] == pytest.approx(np.average(hits, weights=weight[held]))
        assert scores.log_loss[fold, point] == pytest.approx(
            oracle.objective(params, X[held], Y[held], weight=weight[held])
        )
    assert scores.best == 1
    oracle.assert_close(scores.fit.params, oracle.newton(X, Y, 0.01, weight))


def test_a_class_with_one_row_does_not_swamp_the_scores():
    y = np.r_[2, Y[1:] % 2]
    assert lc.cross_validate(KEY, X, y, l2=[3.0, 0.01]).log_loss.max() < 2


def test_folds_are_stratified_or_keep_groups_whole():
    ones, groups = np.ones(200), np.arange(200) // 7
    counts = [np.bincount(Y, fold.test) for fold in make_folds(KEY, 5, Y, ones, False, None)]
    assert np.ptp(counts, axis=0).max() <= 1 and np.sum(counts) == 200
    for train, test in make_folds(KEY, 4, Y, ones, False, groups):
        assert not set(groups[train > 0]) & set(groups[test > 0]) and 43 <= test.sum() <= 57
    assert make_folds(KEY, [(np.arange(9), [15])], Y, ones, False, None)[0].test.nonzero() == (15,)
    with pytest.raises(ValueError, match="row indices"):
        make_folds(KEY, [([0, 1], [200])], Y, ones, False, None)


@pytest.mark.parametrize("jit", [False, True])
def test_fits_fail_alone_and_keep_their_shape(jit, monkeypatch):
    monkeypatch.setattr(many, "ENTRIES_PER_LOGIT", 600)
    weights = np.stack([np.arange(200) % 4, Y != 1, Y == 1, 0 * Y, np.arange(200) < 50]).astype(
        float
    )
    fits = lc.fit_many(X, Y, weights, l2=0.02, jit=jit)
    assert fits.status.tolist() == [0, 0, lc.Status.ONE_CLASS, lc.Status.INVALID_INPUT, 0]
    for i in (0, 4):
        oracle.assert_close(lane(fits, i), oracle.newton(X, Y, 0.02, weights[i]), 1e-4)
    assert not oracle.proba(lane(fits, 1), X)[:, 1].any()


def test_bootstrap_spread_matches_the_sandwich():
    x, y = oracle.draw()
    fits = lc.bootstrap(KEY, x, y, n_resamples=1500, l2=0.3)
    errors = lc.standard_errors(lc.fit(x, y, 0.3), x, y, kind="sandwich")
    assert not fits.status.any()
    np.testing.assert_allclose(fits.params.w.std(axis=0), errors.w, rtol=0.07)


def test_the_bootstrap_resamples_counts_as_repeated_rows():
    x, y, counts = np.c_[[0.0, 0, 1, 1]], np.array([0, 1, 0, 1]), np.array([140, 60, 70, 130])

    def slopes(counts, **options):
        return lc.bootstrap(KEY, x, y, 600, 1e-4, sample_weight=counts, **options).params.w

    for found in (slopes(counts), jax.jit(slopes)(counts), slopes(counts + 0.1, weights="counts")):
        assert found.std() == pytest.approx(np.sqrt((1 / counts).sum()), rel=0.1)
    assert np.isnan(slopes(counts, weights="sampling")).any()  # four rows often lack a class


def test_the_lasso_path_starts_at_the_empty_model_beside_an_offset():
    offset = np.random.default_rng(0).normal([-6, 0, 3], size=(200, 3))
    fits = lc.path(X + 5, Y, l1="auto", offset=offset)
    slopes, _ = oracle.gradient(lane(fits, 0), X + 5, Y, offset=offset)
    assert not fits.params.w[0].any() and fits.l1[0] == pytest.approx(abs(slopes).max(), rel=0.01)
