import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, special

import jax_linclass as lc
from jax_linclass.estimator import LogisticRegression
from jax_linclass.inference import spread
from tests import oracle

X, Y = oracle.draw()
X, GROUPS = X + [0, 0, 0, 500], np.random.default_rng(0).choice([*"abcdefghijkl"], 200)  # noqa: RUF005
DESIGN = sm.add_constant(X, prepend=False)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_covariance_clusters_and_intervals_match_statsmodels(store, monkeypatch):
    monkeypatch.setattr(spread, "PIECE_ENTRIES", 5 * 7)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(GROUPS)[0]}}
    result = lc.fit(store(X), Y)
    for ours, theirs in [({}, {}), ({"groups": GROUPS}, clustered)]:
        peer = sm.Logit(Y, DESIGN).fit(disp=0, **theirs)
        found = lc.covariance(result, store(X), Y, **ours)
        oracle.assert_close(found[0, :, 0], peer.cov_params(), 1e-6)
        oracle.assert_close(
            lc.standard_errors(result, store(X), Y, **ours).w[:, 0], peer.bse[:4], 1e-6
        )
        low, high = lc.predict_interval(result.params, found, store(X), level=0.9)
        oracle.assert_close(
            np.c_[low[:, 1], high[:, 1]], peer.get_prediction().conf_int(alpha=0.1), 1e-6
        )
        oracle.assert_close(low[:, 0], 1 - high[:, 1])


def test_softmax_covariance_matches_statsmodels():
    x, y = oracle.draw(3)
    found = lc.covariance(lc.fit(x, y), x, y, reference=0)[1:, :, 1:].reshape(10, 10)
    oracle.assert_close(
        found, sm.MNLogit(y, sm.add_constant(x, prepend=False)).fit(disp=0).cov_params()
    )


def test_intervals_cover_the_truth_and_only_clustered_ones_do_among_copies():
    rng, new = np.random.default_rng(0), np.array([[0.5, -1.0]])
    true = lc.Params(np.array([[1.0, 0, -1], [0, 0.5, -0.5]]), np.array([0.3, 0, -0.3]))
    p, covered = oracle.proba(true, new), []
    for _ in range(200):
        x = rng.normal(size=(200, 2))
        y = np.argmax(x @ true.w + true.b + rng.gumbel(size=(200, 3)), axis=1)
        x, y, groups = (a.repeat(4, axis=0) for a in (x, y, np.arange(200)))
        result = lc.fit(x, y)
        ends = [
            lc.predict_interval(result.params, lc.covariance(result, x, y, groups=g), new)
            for g in (groups, None)
        ]
        covered.append([(low < p) & (p < high) for low, high in ends])
    clustered, naive = np.mean(covered, axis=(0, 2, 3))
    assert clustered == pytest.approx(0.95, abs=0.03)
    assert naive == pytest.approx(2 * special.ndtr(1.96 / 2) - 1, abs=0.07)


def test_summary_takes_an_estimator_and_gives_a_frame():
    frame, labels = pd.DataFrame(X, columns=[*"abcd"]), np.array(["no", "yes"])[Y]
    model = LogisticRegression(C=np.inf, class_weight={"yes": 2}).fit(frame, labels)
    table = (
        lc.summary(model, frame, labels, reference="no", weights="counts")
        .to_frame()
        .loc["yes"]
        .loc[[*"abcd", "bias"]]
    )
    peer = sm.GLM(Y, DESIGN, sm.families.Binomial(), freq_weights=1 + Y).fit(tol=1e-12)
    expected = np.c_[peer.params, peer.bse, np.exp(peer.conf_int())][:4]
    oracle.assert_close(
        table[["coefficient", "standard_error", "odds_low", "odds_high"]][:4], expected, 1e-6
    )


def test_an_estimators_class_weights_are_no_counts_and_its_reference_is_a_label():
    tables = [
        lc.summary(
            LogisticRegression(C=np.inf, class_weight={1: w, 2: w}).fit(X, Y + 1),
            X,
            Y + 1,
            reference=1,
        )
        for w in (5, 0.3)
    ]
    oracle.assert_close(*(table.standard_error for table in tables), 1e-6)
    assert tables[0].reference == "1"


def test_an_interval_that_rounding_would_decide_is_refused():
    result = lc.fit(x := X + 1.7e9, Y)
    with pytest.raises(ValueError, match="large offset"):
        lc.predict_interval(result.params, lc.covariance(result, x, Y), x)


def test_clustered_intervals_use_students_t():
    x, y = oracle.draw(n=300, d=2)
    groups = np.arange(300) % 6
    table = lc.summary(lc.fit(x, y), x, y, groups=groups)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}
    peer = sm.Logit(y, sm.add_constant(x)).fit(disp=0, **clustered)
    ours = np.hstack([table.p_value, *table.interval])
    oracle.assert_close(ours, np.c_[peer.pvalues, peer.conf_int()], 1e-6)


@pytest.mark.parametrize("l2", [0, 0.01])
def test_groups_that_cannot_show_their_own_variation_are_refused(l2):
    x, y = oracle.draw(n=300, d=2)
    groups = np.arange(300) % 6
    with pytest.raises(ValueError, match="too few"):
        lc.summary(lc.fit(x, y, l2), x, y, groups=groups % 2)
    for dummies in (np.eye(6)[groups, 1:], groups == 0, (groups == 3) * x[:, 0]):
        wide = np.c_[x, dummies]
        with pytest.raises(ValueError, match="single out one of the groups"):
            lc.standard_errors(lc.fit(wide, y, l2), wide, y, groups=groups)
