"""The figures of a whole model, joint tests and marginal effects, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse

import jax_linclass as lc
from jax_linclass import files, plots
from tests import oracle

TOWN = np.array([*"abcd"])[np.arange(300) % 4]


def table_of(n_classes):
    x, y = oracle.draw(n_classes, n=300, d=2)
    frame = pd.DataFrame({"u": x[:, 0] * 9 + 40, "v": x[:, 1], "town": TOWN})
    return frame.assign(y=y), pd.get_dummies(frame, drop_first=True, dtype=float), y


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_whole_model_and_a_factor(n_classes):
    frame, x, y = table_of(n_classes)
    peer = smf.mnlogit("y ~ u + v + town", frame).fit(disp=0, tol=1e-12)
    values = peer.params.to_numpy().T.ravel()
    own = np.flatnonzero(np.tile(["town" in name for name in peer.params.index], n_classes - 1))
    wald = values[own] @ np.linalg.solve(peer.cov_params().to_numpy()[own][:, own], values[own])
    model = files.train(frame, "y", files.Settings(l2=0)).model
    for ours in (lc.summary(lc.fit(x, y), x, y), files.inspect(model, {"town": "c"})):
        found = ours.null_log_likelihood, ours.pseudo_r2, ours.bic, *ours.null_test
        right = peer.llnull, peer.prsquared, peer.bic, peer.llr, peer.df_model, peer.llr_pvalue
        oracle.assert_close(found, right, 1e-5)
        assert ours.test("town")[:2] == (pytest.approx(wald, 1e-5), len(own))
        with pytest.raises(ValueError, match="none of the terms"):
            ours.test(["u", "city"])


def test_clustered_tests_are_walds_with_f():
    _, x, y = table_of(2)
    groups = np.arange(300) // 25
    ours = lc.summary(lc.fit(x, y), x, y, groups=groups)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}
    peer = sm.Logit(y, sm.add_constant(x)).fit(disp=0, **clustered)
    for test, places in ((ours.test(["v", "town_b"]), [2, 3]), (ours.null_test, range(1, 6))):
        right = peer.f_test(np.eye(6)[places])
        oracle.assert_close(test[::2], (right.fvalue * len(places), right.pvalue), 1e-5)


@pytest.mark.parametrize(
    "empty", [np.zeros((300, 0)), sparse.csr_array((300, 0)), pd.DataFrame(index=range(300))]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_columns_make_the_null_model(empty, n_classes):
    _, x, y = table_of(n_classes)
    offset = x[["v"]].to_numpy() * np.arange(1, 2 if n_classes == 2 else 4)
    for more in ({}, {"offset": offset}):
        null = lc.fit(empty, y, **more)
        table, full = (
            lc.summary(null, empty, y, **more),
            lc.summary(lc.fit(x, y, **more), x, y, **more),
        )
        assert table.terms == ["bias"] and "null model" in repr(table)
        assert table.log_likelihood == pytest.approx(full.null_log_likelihood)
    shares = lc.predict_proba(lc.fit(empty, y).params, empty)[0]
    oracle.assert_close(shares, np.bincount(y) / 300)


@pytest.mark.parametrize(
    ("n_classes", "kind"), [(2, "classical"), (2, "sandwich"), (4, "classical")]
)
def test_marginal_effects(n_classes, kind):
    _, x, y = table_of(n_classes)
    model = (sm.Logit if n_classes == 2 else sm.MNLogit)(y, sm.add_constant(x))
    peer = model.fit(disp=0, cov_type="HC0" if kind == "sandwich" else "nonrobust").get_margeff()
    found = lc.marginal_effects(lc.fit(x, y), x, y, kind=kind)
    assert found.effect.shape == (5, n_classes)
    ours = np.array(found)[..., 1] if n_classes == 2 else np.array(found)
    oracle.assert_close(ours, np.array([peer.margeff, peer.margeff_se]), 1e-6)


def test_a_summary_is_plotted_with_its_intervals():
    _, x, y = table_of(3)
    table = lc.summary(lc.fit(x, y), x, y)
    axes = plots.coefficients(table).axes[1]
    ends = np.array(axes.collections[0].get_segments())[..., 0]
    oracle.assert_close(ends.T, np.array(table.interval)[:, 1:, 1])
