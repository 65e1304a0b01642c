import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics, model_selection
from sklearn.linear_model import LogisticRegression

import jax_linclass as lc
from jax_linclass.solver import many
from tests import oracle

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, Y = oracle.draw(3)
LABELS = np.c_[Y[:, None] == np.arange(3), RNG.random(200), np.zeros(200), np.zeros(200)]
LABELS[(RNG.random(LABELS.shape) < 0.2) | (np.arange(6) == 5)] = np.nan


@pytest.mark.parametrize("how", ["at once", "compiled", "sparse", "traced"])
def test_each_label_gets_its_own_optimum_and_status(how):
    weight = 1 + np.arange(200) % 3

    def call(x, jit=how in ("compiled", "traced")):
        return lc.fit_multilabel(x, LABELS, 0.01, sample_weight=weight, jit=jit)

    fits = (
        jax.jit(call)(X) if how == "traced" else call(sparse.csr_array(X) if how == "sparse" else X)
    )
    assert fits.status.tolist() == [0, 0, 0, 0, lc.Status.ONE_CLASS, lc.Status.INVALID_INPUT]
    p = lc.predict_proba(fits.params, X)
    assert p.shape == (6, 200, 2) and np.isnan(p[4:]).all()
    for label, y in enumerate(LABELS.T[:4]):
        known = ~np.isnan(y)
        rows = np.r_[X[known], X[known]], np.repeat([1, 0], known.sum())
        shares = np.r_[y[known], 1 - y[known]] * np.tile(weight[known], 2)
        peer = LogisticRegression(C=100 / shares.sum(), tol=1e-10).fit(*rows, shares)
        oracle.assert_close(p[label], peer.predict_proba(X), 3e-4)


@pytest.mark.parametrize(
    ("shape", "n_classes", "penalty"),
    [
        ((200, 4), 3, {}),
        ((200, 6), 4, {"l1": 0.01}),
        ((20_000, 40), 2, {"l2": 1e-3}),
        ((5000, 60), 8, {"l2": 1e-3}),
        ((300, 2500), 2, {"l2": 1e-2}),
    ],
)
def test_many_fits_arrive_side_by_side_or_one_by_one(shape, n_classes, penalty, monkeypatch):
    x, y = oracle.draw(n_classes, n=shape[0], d=shape[1])
    weights, alone, optimum = RNG.poisson(1, (3, len(y))), [], many.optimum
    monkeypatch.setattr(many, "optimum", lambda *args: alone.append(1) or optimum(*args))
    fits = lc.fit_many(x, y, weights, jit=False, **penalty)
    assert len(alone) == (4 if penalty else 1) and not fits.status.any()
    least = [lc.fit(x, y, sample_weight=line, tol=1e-9, **penalty).objective for line in weights]
    assert (fits.objective - least <= fits.gap + 1e-14).all()


def test_labels_are_checked():
    with pytest.raises(ValueError, match="fit_multilabel"):
        lc.fit(X, LABELS)
    with pytest.raises(ValueError, match="-1 at row 0, column"):
        lc.fit_multilabel(X, 2 * (Y[:, None] == np.arange(3)) - 1)
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        lc.fit_multilabel(X * [1, np.nan, 1, 1], LABELS)
    hot = Y[:, None] == np.arange(3)
    oracle.assert_close(*(lc.fit_multilabel(X, y, 0.1) for y in (hot, sparse.csr_array(hot))))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("store", [np.asarray, jnp.asarray, sparse.csr_array])
def test_prediction_takes_offsets_and_many_models(store, n_classes):
    k = n_classes - (n_classes == 2)
    many, offset = lc.Params(RNG.normal(size=(2, 5, 4, k)), RNG.normal(size=(2, 5, k))), X[:, :k]
    p = lc.predict_proba(many, store(X), offset.squeeze())
    for place in np.ndindex(2, 5):
        w = np.r_[many.w[place], np.eye(k)]
        oracle.assert_close(p[place], oracle.proba((w, many.b[place]), np.c_[X, offset]), 1e-5)
    assert (lc.predict(many, store(X), offset) == p.argmax(axis=-1)).all()
    oracle.assert_close(lc.predict_proba(many, X[0], offset[0]), p[..., 0, :], 1e-5)
    with pytest.raises(ValueError, match="NaN at row 0"):
        lc.predict(many, store(X * np.nan))


@pytest.mark.parametrize(
    ("scoring", "theirs", "n_classes"),
    [("auc", "roc_auc", 2), ("auc", "roc_auc_ovr", 3), ("accuracy", "accuracy", 3)],
)
def test_cross_validation_by_other_scores(scoring, theirs, n_classes):
    (x, y), grid, folds = oracle.draw(n_classes, d=30), np.logspace(-3, 1, 5), np.arange(200) % 4
    split = model_selection.PredefinedSplit(folds)
    peers = [LogisticRegression(C=1 / (150 * l2), tol=1e-10, solver="newton-cg") for l2 in grid]
    scorer = metrics.get_scorer(theirs)
    expected = np.array(
        [model_selection.cross_val_score(p, x, y, cv=split, scoring=scorer) for p in peers]
    ).T
    found = lc.cross_validate(KEY, x, y, grid, folds=folds, scoring=scoring)
    oracle.assert_close(getattr(found, scoring), expected)
    mean = expected.mean(axis=0)
    assert mean[found.best] == pytest.approx(mean.max())
    near = mean >= mean.max() - expected[:, found.best].std(ddof=1) / 2
    cautious = lc.cross_validate(
        KEY, x, y, grid, folds=folds, scoring=scoring, one_standard_error=True
    )
    assert cautious.fit.l2 == grid[near].max()


def test_curvature_from_rows_with_a_class_gives_no_weight_to_it_in_rows_without():
    x, y = RNG.normal(size=(120, 300)), np.arange(120) % 3
    fits = lc.fit_many(x, y, [y != 2], l2=0.01)
    least = lc.fit(x, y, 0.01, sample_weight=y != 2, n_classes=3, tol=1e-10).objective
    assert not fits.params.w[..., 2].any() and fits.objective[0] - least <= fits.gap[0]
