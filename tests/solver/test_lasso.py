"""The method under L1. A broken part of it still arrives, only later, so each has a budget."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

import jax_linclass as lc
from jax_linclass.solver import hessian, termination
from jax_linclass.solver.lasso import direct, iterative, orthant, proximal_newton
from jax_linclass.solver.objective import probabilities_at
from tests import oracle


def spy(monkeypatch, module, name):
    results, original = [], getattr(module, name)

    def watched(*args, **options):
        results.append(original(*args, **options))
        return results[-1]

    monkeypatch.setattr(module, name, watched)
    return results


def documents(n=500, d=1500, n_classes=4):
    """Word counts whose rare words share a few rows."""
    rng = np.random.default_rng(0)
    y, topics = rng.integers(n_classes, size=n), rng.gamma(2, size=(n_classes, d))
    rates = topics[y] / np.arange(5, d + 5) * rng.gamma(2, size=(n, 1))
    return sparse.csr_array(rng.poisson(rates) * 1.0), y


@given(st.integers(0, 10_000), st.booleans())
@settings(max_examples=40, deadline=None, derandomize=True)
def test_both_orthant_solvers_agree_with_bounded_least_squares(seed, factorises):
    rng = np.random.default_rng(seed)
    a, slope = rng.normal(size=(12, 8)) + rng.normal(size=(12, 1)), 3 * rng.normal(size=8)
    sign = rng.choice([-1.0, 0.0, 1.0], 8)
    theta, matrix = sign * rng.exponential(size=8) * rng.integers(2, size=8), a.T @ a
    slope = np.where(theta == 0, np.where(sign == 0, slope, -sign * abs(slope)), slope)
    bounds = np.where(sign > 0, -theta, -np.inf), np.where(sign < 0, -theta, np.inf)
    expected = optimize.lsq_linear(a, -a @ np.linalg.solve(matrix, slope), bounds, "bvls").x

    def solve(on, v):
        return direct._solve(matrix, on, v) if factorises else v * on / matrix.diagonal()

    step, used = np.zeros(8), np.ones(8, bool)
    for _ in range(1 if factorises else 8):  # as the outer loop would, from where the last ended
        rest = slope + matrix @ step
        model = orthant.Orthant(
            theta + step, sign, rest, used, matrix.diagonal(), matrix.__rmatmul__, solve
        )
        with np.errstate(all="ignore"):
            if factorises:
                step += orthant.by_active_sets(model).step
            else:
                step += orthant.by_projected_gradients(model, 1e-9).step
    oracle.assert_close(step, expected, 1e-6)


@pytest.mark.parametrize("padded", [False, True])
def test_the_hessian_of_single_weights_is_part_of_the_whole(padded, monkeypatch):
    x, y = oracle.draw(5, d=30)
    stages = spy(monkeypatch, lc.solver.solve, "_stage")
    solutions = spy(monkeypatch, lc.solver.solve, "minimise")
    lc.fit(x, y, 0.01, 0.03)
    (rows, problem, *_), point = stages[-1], solutions[-1].point
    selection, at = hessian.select(point.theta != 0, True, padded), probabilities_at(point)
    places = selection.of(np.arange(point.theta.size).reshape(point.theta.shape)).ravel()
    assert selection.picks is not None and set(np.flatnonzero(point.theta)) <= set(places)
    whole = hessian.penalised_hessian(rows, problem, at)
    found = hessian.penalised_hessian(rows, problem, at, selection)
    oracle.assert_close(found, whole[places][:, places], 1e-12)


def test_a_path_carries_its_hessian_and_predicts_each_optimum(monkeypatch):
    x, y = oracle.draw(n=3000, d=120)
    grid = np.geomspace(4e-3, 1e-3, 60)
    built = spy(monkeypatch, direct, "build_hessian")
    for_proofs = spy(monkeypatch, termination, "fresh_model")
    fits = lc.path(x, y, l1=grid)
    assert len(built) + len(for_proofs) < 45 and fits.n_iter.sum() < 45  # for 60 points
    for l1, *params in zip(grid, *fits.params):
        assert oracle.optimality_error(params, x, y, 0, l1) < 1e-4


def test_a_fold_is_not_proved_with_another_weighting(monkeypatch):
    x, y = oracle.draw(n=2000, d=80)
    weights = np.random.default_rng(0).exponential(size=(3, len(y))) ** 0.01
    proofs, prove = [], termination.prove

    def watched(rows, problem, point, model, *args, **options):
        proofs.append(np.array_equal(rows.source.sample_weight, model.rows.source.sample_weight))
        return prove(rows, problem, point, model, *args, **options)

    monkeypatch.setattr(termination, "prove", watched)
    assert not lc.fit_many(x, y, weights, l1=0.01).status.any()
    assert len(proofs) >= 3 and all(proofs)


def test_a_path_may_end_in_a_penalty_that_needs_the_empty_columns():
    x, y = oracle.draw()
    wide = sparse.hstack([x, sparse.csr_array((len(y), 20))]).tocsr()
    for name in ("l1", "l2"):
        fits = lc.path(wide, y, **{name: [0.1, 0.01, 0]})
        oracle.assert_close(fits.params.w[-1, :4], oracle.newton(x, y)[0], 1e-4)


def test_blocks_save_products_on_text(monkeypatch):
    x, y = documents()
    monkeypatch.setattr(proximal_newton, "SPARSE_PRODUCT_PASSES", 0)
    found, counts = spy(monkeypatch, iterative, "by_projected_gradients"), []
    for passes in (0, np.inf):
        monkeypatch.setattr(proximal_newton, "BLOCKS_PASSES", passes)
        fit = lc.fit(x, y, l1=2e-4)
        assert oracle.optimality_error(fit.params, x.toarray(), y, 0, 2e-4) < 1e-7
        counts.append(sum(one.n_products for one in found))
        found.clear()
    assert counts[1] < 0.4 * counts[0]


def test_products_that_mount_up_buy_the_hessian(monkeypatch):
    x, y = documents()
    found = spy(monkeypatch, iterative, "by_projected_gradients")
    lc.fit(x, y, l1=2e-4)
    assert 0 < sum(one.n_products for one in found) < 200


def test_a_small_wide_table_takes_the_same_few_steps_dense_and_sparse():
    x, y = oracle.draw(3, n=30, d=600)
    dense, thin = (lc.fit(a, y, l1=0.01) for a in (x, sparse.csr_array(x)))
    oracle.assert_close(dense.params, thin.params, 1e-5)
    assert max(dense.n_iter, thin.n_iter) <= 11


def test_dependent_dummies_are_proved_without_the_last_resort(monkeypatch):
    rng = np.random.default_rng(0)
    x, y = oracle.draw(3, n=4000)
    x = np.c_[x, np.eye(6)[rng.integers(6, size=len(y))], np.eye(9)[rng.integers(9, size=len(y))]]
    careful, minimise = [], lc.solver.solve.minimise
    monkeypatch.setattr(
        lc.solver.solve,
        "minimise",
        lambda *args: careful.append(args[0].careful) or minimise(*args),
    )
    for l1 in (0, 1e-4):
        fit = lc.fit(np.c_[x, x[:, :1]], y, l1=l1)
        assert oracle.optimality_error(fit.params, np.c_[x, x[:, :1]], y, 0, l1) < 1e-5
    assert not any(careful)
