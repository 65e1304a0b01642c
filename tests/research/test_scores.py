"""`score`, and paths and folds over many labels, against scikit-learn and single fits."""

import jax
import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics

import jax_linclass as lc
from jax_linclass.runtime.trees import item
from jax_linclass.solver import many
from tests import oracle

KEY, GRID = jax.random.key(0), np.array([0.01, 1.0, 0.1, 1e-3])
X, Y = oracle.draw(4, n=300, d=12)
LABELS = (Y[:, None] == np.arange(4)) * 1.0
LABELS[:40, 1] = np.nan
WEIGHT = np.random.default_rng(0).exponential(size=300)


def expected(metric, params, x, y, weight):
    p = oracle.proba(params, x)
    if metric == "auc":
        each = (metrics.roc_auc_score(y == c, q, sample_weight=weight) for c, q in enumerate(p.T))
        return np.mean([*each])
    if metric == "log_loss":
        return metrics.log_loss(y, p, sample_weight=weight)
    return metrics.accuracy_score(y, p.argmax(axis=1), sample_weight=weight)


@pytest.mark.parametrize("metric", ["accuracy", "log_loss", "auc"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_scores_of_a_path_with_ties_and_under_jit(metric, n_classes, monkeypatch):
    x, y = X[:, :2].round(), Y % n_classes
    params = lc.path(x, y, GRID).params
    right = np.array([expected(metric, item(params, i), x, y, WEIGHT) for i in range(4)])
    monkeypatch.setattr(lc.functions.scoring, "MOST_LOGITS", 1000)
    oracle.assert_close(lc.score(params, sparse.csr_array(x), y, metric, WEIGHT), right)
    traced = jax.jit(lc.score, static_argnums=3)(params, x, np.eye(n_classes)[y], metric, WEIGHT)
    oracle.assert_close(traced, right, 1e-5)
    if metric == "log_loss":
        oracle.assert_close(lc.loss(params, x, y, sample_weight=WEIGHT), right)


def test_each_label_is_scored_on_its_known_rows_and_a_failed_fit_gets_nan():
    labels = np.c_[LABELS, np.zeros(300)]
    params = lc.path(X, labels, GRID, multilabel=True).params
    found = lc.score(params, X, labels, "auc")
    assert found.shape == (4, 5) and np.isnan(found[:, 4]).all()
    right = expected("auc", item(item(params, 2), 1), X[40:], Y[40:] == 1, None)
    assert found[2, 1] == pytest.approx(right)
    oracle.assert_close(
        lc.loss(params, X, labels)[:, :4], lc.score(params, X, labels, "log_loss")[:, :4]
    )
    with pytest.raises(ValueError, match="label 7"):
        lc.score(item(params, 0), X, np.full(300, 7))
    with pytest.raises(ValueError, match="one-hot labels for both"):
        lc.score(lc.path(X, Y % 2, [1, 2]).params, X, np.eye(2)[Y % 2])


@pytest.mark.parametrize("way", ["newton", "lbfgs", "one by one"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_way_to_a_path_of_labels_reaches_each_optimum(way, dtype, monkeypatch):
    monkeypatch.setattr(many, "_choose_way", lambda *_: way)
    if way != "one by one":
        monkeypatch.setattr(many, "optimum", None)  # so that none is finished alone
    x = (X * np.geomspace(0.1, 30, 12) + 5).astype(dtype)
    fits = lc.path(x, LABELS, GRID, sample_weight=WEIGHT, multilabel=True)
    assert not fits.status.any() and (fits.l2 == GRID[:, None]).all()
    for point, label in np.ndindex(4, 4):
        known, fit = ~np.isnan(LABELS[:, label]), item(item(fits, point), label)
        rows = x[known].astype(float), LABELS[known, label].astype(int), GRID[point]
        found, least = (
            oracle.objective(params, *rows, weight=WEIGHT[known])
            for params in (fit.params, oracle.newton(*rows, WEIGHT[known]))
        )
        assert found - least <= fit.gap + 1e-15 and fit.gap <= 1e-7 * fit.objective


def test_tall_dense_labels_share_their_passes(monkeypatch):
    x, y = oracle.draw(6, n=3000, d=150)
    monkeypatch.setattr(many, "optimum", None)
    fits = lc.path(x, y[:, None] == np.arange(6), np.geomspace(0.1, 1e-4, 5), multilabel=True)
    assert not fits.status.any() and fits.n_iter.max() < 20


def test_a_lasso_path_of_labels_starts_where_all_are_empty():
    w = lc.path(X, sparse.csr_array(LABELS > 0), l1="auto", multilabel=True).params.w
    assert not w[0].any() and w[1].any()


@pytest.mark.parametrize("refit", [True, False])
def test_each_label_gets_the_penalty_and_fit_that_it_would_alone(refit):
    labels = np.c_[LABELS[:, [0, 2]], np.arange(300) % 2, np.zeros(300)]
    options = {"folds": np.arange(300) % 3 == 0, "refit": refit}
    together = lc.cross_validate(KEY, X, labels, GRID, multilabel=True, **options)
    assert together.fit.status.tolist() == [0, 0, 0, 4] and len({*together.best[:3]}) > 1
    for label in range(3):
        alone = lc.cross_validate(KEY, X, labels[:, label], GRID, **options)
        assert alone.best == together.best[label]
        oracle.assert_close(together.log_loss[..., label], alone.log_loss, 1e-4)
        oracle.assert_close(item(together.fit.params, label), alone.fit.params, 1e-3)


def test_without_a_refit_the_validation_rows_are_never_trained_on():
    held = np.arange(300) >= 30
    scores = lc.cross_validate(KEY, X, Y, GRID, folds=held, refit=False)
    oracle.assert_close(scores.fit.params, oracle.newton(X[:30], Y[:30], GRID[scores.best]), 1e-5)
    assert lc.score(scores.fit.params, X[held], Y[held]) == scores.accuracy[0, scores.best]
    assert lc.cross_validate(KEY, X, Y, GRID, refit=False).fit.params.w.shape == (5, 12, 4)


def test_a_bootstrap_of_groups_is_as_wide_as_the_clustered_error():
    x, y, groups = X[:150, :1].repeat(4, 0), (Y[:150] % 2).repeat(4), np.arange(600) // 4
    spread = lc.bootstrap(KEY, x, y, 400, groups=groups).params.w.std()
    assert spread == pytest.approx(
        lc.standard_errors(lc.fit(x, y), x, y, groups=groups).w[0, 0], 0.15
    )


def test_layers_get_a_message_that_shows_how():
    with pytest.raises(ValueError, match=r"for layer in x.*jax\.vmap"):
        lc.fit(np.stack([X, X]), Y)
