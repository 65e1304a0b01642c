import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse

import jax_linclass as lc
from tests import oracle


def test_spector_matches_statsmodels():
    data = sm.datasets.spector.load_pandas()
    x, y = data.exog, data.endog
    model, result = sm.Logit(y, sm.add_constant(x)), lc.fit(x, y)
    peer, table = model.fit(disp=0, tol=1e-12), lc.summary(result, x, y)
    found = table.coefficient, table.standard_error, table.p_value, *table.interval
    expected = peer.params, peer.bse, peer.pvalues, *peer.conf_int().to_numpy().T
    oracle.assert_close(np.hstack(found), np.column_stack(expected), 1e-6)
    assert (table.log_likelihood, table.aic) == pytest.approx((peer.llf, peer.aic))
    assert "GPA" in str(table) and "odds ratio" in str(table)
    w, b = lc.standard_errors(result, x, y, kind="sandwich")
    oracle.assert_close(np.r_[b, w[:, 0]], model.fit(disp=0, cov_type="HC0").bse.to_numpy(), 1e-6)


@pytest.mark.parametrize(("kind", "cov_type"), [("classical", "nonrobust"), ("sandwich", "HC0")])
def test_anes96_matches_statsmodels(kind, cov_type):
    data = sm.datasets.anes96.load_pandas()
    x, y = data.exog.to_numpy(), data.endog.to_numpy()
    peer = sm.MNLogit(np.where(y == 2, -1, y), sm.add_constant(x)).fit(disp=0, cov_type=cov_type)
    table = lc.summary(lc.fit(x, y), x, y, kind=kind, reference=2)
    oracle.assert_close(
        (table.coefficient, table.standard_error, table.aic),
        (peer.params, peer.bse, peer.aic),
        1e-6,
    )


def test_weighted_penalised_softmax_equals_repeated_rows_and_a_numerical_hessian():
    x, y = oracle.draw(3, n=100)
    x, counts = x + np.array([0, 0, 0, 50]), np.arange(100) % 3
    result, many = (
        lc.fit(x, y, 0.1, sample_weight=counts),
        (x.repeat(counts, axis=0), y.repeat(counts)),
    )
    for kind in ("classical", "sandwich"):
        oracle.assert_close(
            lc.standard_errors(result, sparse.csr_array(x), y, counts, kind=kind),
            lc.standard_errors(result, *many, kind=kind),
        )

    def slope(theta):
        return np.vstack(oracle.gradient((theta[:-1], theta[-1]), *many, 0.1)).ravel()

    theta, steps = np.vstack(result.params), 1e-6 * np.eye(15).reshape(15, 5, 3)
    hessian = np.array([slope(theta + h) - slope(theta - h) for h in steps]) / 2e-6
    centring = np.kron(np.eye(5), np.eye(3) - 1 / 3)
    covariance = centring @ np.linalg.inv(hessian + np.eye(15) - centring) @ centring / counts.sum()
    errors = np.vstack(lc.standard_errors(result, *many))
    oracle.assert_close(errors.ravel(), np.sqrt(np.diag(covariance)), 1e-4)


def test_what_has_no_meaning_is_refused():
    x, y = oracle.draw()
    with pytest.raises(ValueError, match="L1"):
        lc.standard_errors(lc.fit(x, y)._replace(l1=0.1), x, y)
    with pytest.raises(ValueError, match="not the optimum of this data"):
        lc.standard_errors(lc.fit(x, y), x, y[::-1])
    x[:, 3] = 2 * x[:, 1]
    with pytest.raises(ValueError, match=r"columns \[1, 3\] are not identified"):
        lc.standard_errors(lc.fit(x, y), x, y)


@pytest.mark.parametrize(("n_classes", "l2"), [(2, 0.0), (3, 0.1)])
def test_influence_matches_real_refits(n_classes, l2):
    x, y = oracle.draw(n_classes)
    found = lc.influence(lc.fit(x, y, l2), x, y)
    for row in [0, 1, *np.argsort(found.self_influence)[-3:]]:
        own = x[[row]], y[[row]]
        left_out = oracle.objective(oracle.newton(x, y, l2, np.arange(200) != row), *own)
        assert found.loo_loss[row] - found.loss[row] == pytest.approx(
            left_out - found.loss[row],
            rel=0.05,  # one Newton step, on the most influential rows
        )
        weight = 1 + 1e-4 * (np.arange(200) == row)
        heavier = oracle.objective(oracle.newton(x, y, l2 * 200 / weight.sum(), weight), *own)
        assert found.self_influence[row] == pytest.approx(
            (found.loss[row] - heavier) / 1e-4, rel=1e-3
        )
    assert found.leverage.sum() == pytest.approx(
        lc.summary(lc.fit(x, y, l2), x, y).degrees_of_freedom
    )


def robust_errors(y, x, **weights):
    model = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), **weights)
    return model.fit(cov_type="HC0", tol=1e-12).bse[1:]


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_weights_that_are_not_whole_are_sampling_weights():
    x, y = oracle.draw()
    whole = 1 + 9 * (np.arange(200) % 5 == 0)
    expected = robust_errors(y, x, var_weights=whole)
    for weight, reading in [(whole * 0.357, None), (whole / 1e6, None), (whole, "sampling")]:
        table = lc.summary(lc.fit(x, y, sample_weight=weight), x, y, weight, weights=reading)
        oracle.assert_close(table.standard_error[1:, 0], expected, 1e-6)
        assert (table.weights, table.kind) == ("sampling", "sandwich")
        assert "sampling weights" in str(table)
    result = lc.fit(x, y, sample_weight=whole)
    counted = lc.summary(result, x, y, whole)
    halved = lc.standard_errors(result, x, y, whole / 4, weights="counts")
    oracle.assert_close(halved.w, 2 * counted.standard_error[1:])
    assert "as counts" in str(counted) and "weights" not in str(lc.summary(lc.fit(x, y), x, y))
    with pytest.raises(ValueError, match="how to read sample_weight"):
        lc.summary(result, x, y, whole, weights=whole)


def test_penalised_sampling_errors_are_the_jackknifes():
    x, y = oracle.draw()
    weight, l2 = np.exp(x[:, 0]), 0.3
    moves = [
        oracle.newton(x, y, l2, weight * (1 + 1e-5 * (np.arange(200) == row)))[0]
        - oracle.newton(x, y, l2, weight)[0]
        for row in range(200)
    ]
    errors = lc.standard_errors(lc.fit(x, y, l2, sample_weight=weight), x, y, weight)
    oracle.assert_close(errors.w, np.linalg.norm(moves, axis=0) / 1e-5, 1e-5)


def test_a_row_of_proportions_is_one_draw():
    x, rng = oracle.draw()[0], np.random.default_rng(0)
    trials = rng.integers(1, 9, 200)
    y = rng.binomial(trials, 1 / (1 + np.exp(-x[:, 0]))) / trials
    result = lc.fit(x, y, sample_weight=trials)
    rows, p = np.c_[x, np.ones(200)], oracle.proba(result.params, x)[:, 1]
    moves = (rows.T * trials * (y - p)).T @ np.linalg.inv((rows.T * trials * p * (1 - p)) @ rows)
    errors = lc.standard_errors(result, x, y, trials, kind="sandwich")
    oracle.assert_close(np.r_[errors.w[:, 0], errors.b], np.linalg.norm(moves, axis=0))
