"""HOSTILE_PROBLEMS sets how many problems each case of the property test draws."""

import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
from scipy import sparse

import jax_linclass as lc
from jax_linclass.solver import hessian
from jax_linclass.solver.costs import Costs
from tests import oracle
from tests.solver import hostile

N_PROBLEMS = int(os.environ.get("HOSTILE_PROBLEMS", 5))


def outcome(problem, max_iter, jit):
    try:
        return lc.fit(*problem[:6], max_iter=max_iter, jit=jit)
    except lc.ConvergenceError as error:
        return error.result
    except lc.SeparationError:
        return None


@partial(jax.jit, static_argnums=0)
def traced_outcome(lasso, x, y, l2, l1, weight, offset, max_iter):
    return lc.fit(x, y, l2, l1 if lasso else 0.0, weight, offset, max_iter=max_iter)


@pytest.mark.parametrize(
    ("route", "n_classes", "lasso"),
    [
        ("float64", 2, False),
        ("float64", 3, True),
        ("compiled", 2, False),
        ("float32", 3, False),
        ("float32 first", 3, False),
        ("sampled", 3, False),
        ("sampled", 2, True),
        ("few columns", 3, False),
        ("side by side", 3, False),
        ("traced", 2, True),
        ("traced", 3, False),
    ],
)
def test_gap_bounds_the_true_distance_at_every_iteration_limit(
    route, n_classes, lasso, monkeypatch
):
    def fit(problem, max_iter):
        if route == "side by side":
            x, y, l2, l1, weight, offset = problem[:6]
            weights = [np.ones(len(y)) if weight is None else weight, np.arange(len(y)) % 3]
            fits = lc.fit_many(x, y, weights, l2, l1, offset, max_iter=max_iter)
            result = jax.tree.map(lambda field: field[0], fits)
            return result if result.status < lc.Status.SEPARATED else None
        if route != "traced":
            return outcome(problem, max_iter, jit=route == "compiled")
        result = jax.tree.map(np.asarray, traced_outcome(lasso, *problem[:6], max_iter))
        return result if result.status < lc.Status.SEPARATED else None

    if route == "sampled":
        monkeypatch.setattr(Costs, "sample_rows", lambda *_: 100)
    if route == "few columns":  # in the proof's step
        oracle.offer_only(monkeypatch, "blocks")
        monkeypatch.setattr(Costs, "factors", lambda _, order, count=1: 50 * (order > 9))
    if route == "float32 first":
        oracle.start_in_float32(monkeypatch)
    dtype, n_proved = np.float32 if route in ("float32", "traced") else np.float64, 0
    count = max(N_PROBLEMS, 10) if route == "traced" else N_PROBLEMS  # cheap once compiled
    for seed in range(count):
        problem = hostile.draw(seed, n_classes, dtype, lasso)
        if (last := fit(problem, 2000)) is None:
            continue
        least = hostile.least(problem, last.params)
        later = np.geomspace(24, max(last.n_iter, 24), 4, endpoint=False).astype(int)
        limits = [limit for limit in [*range(24), *later] if limit < last.n_iter]
        for result in filter(None, [last, *(fit(problem, limit) for limit in limits)]):
            distance = hostile.objective(problem, result.params) - least
            assert distance <= result.gap + hostile.rounding(problem, result.params), seed
            tol = 1e-5 if route == "traced" else 1e-7
            assert result.status != lc.Status.CONVERGED or result.gap <= tol * result.objective
        n_proved += last.status == lc.Status.CONVERGED
    print(f"{route}, {n_classes} classes, L1 {lasso}: proved {n_proved} of {count}")
    assert n_proved >= count * (0.5 if route == "traced" else 0.8)


@pytest.mark.parametrize("sentinel", [2147483647, 1e15, 3e38])
def test_a_huge_cell_does_not_end_the_fit(sentinel):
    x, y = oracle.draw()
    w, b = oracle.newton(x, y, 0.01)
    x[np.argmax(y == (w[0] > 0)), 0] = sentinel
    assert lc.fit(x, y, 0.01).objective <= oracle.objective((w, b), x, y, 0.01)


def near_dependent(name):
    """Raw columns, and well-conditioned ones with the same span."""
    rng = np.random.default_rng(0)
    year, start, other = (
        rng.integers(2015, 2025, 200) * 1.0,
        1.7e9 + 3e8 * rng.random(200),
        rng.normal(size=200),
    )
    u, end = (year - 2019.5) / 3, start + rng.exponential(1, 200)
    return {
        "powers": (np.c_[year, year**2, year**3, other], np.c_[u**3 - 2 * u, u, u**2, other]),
        "times": (np.c_[start, end, year, other], np.c_[end - start, start, year, other]),
        "duration": (np.c_[start, end, end - start, other], np.c_[end - start, start, other]),
        "twice": (np.c_[start, end, end, other], np.c_[end - start, start, other]),
    }[name]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ["powers", "times", "duration", "twice"])
def test_near_dependence_is_not_redundancy(name, n_classes):
    raw, tame = near_dependent(name)
    noise = np.random.default_rng(1).gumbel(size=(200, n_classes))
    y = np.argmax(np.outer(tame[:, 0] - tame[:, 0].mean(), range(n_classes)) + noise, axis=1)
    least = oracle.objective(oracle.newton(tame, y), tame, y)
    assert oracle.objective(lc.fit(raw, y).params, raw, y) == pytest.approx(least, rel=1e-6)


def test_rounding_is_redundancy_unless_the_labels_depend_on_it():
    x, y = oracle.draw()
    total = np.float32(np.c_[x[:, :3], x[:, 0] + x[:, 1]])
    assert np.abs(lc.fit(total, y).params.w).max() < 3
    late = np.float32(1.7e9 + 1e7 * x[:, 0])
    late = np.c_[late, late + np.float32(128 * (x[:, 1] + 0.5 > y)), np.float32(x[:, 2:])]
    exact = np.c_[np.diff(late[:, :2]), np.delete(late, 1, axis=1)]
    labels = (exact[:, 0] > 0) ^ (np.arange(200) % 10 == 0)
    least = oracle.objective(oracle.newton(exact, labels), exact, labels)
    assert lc.fit(late, labels).objective == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("penalty", [{"l2": 0.0}, {"l2": 1 / 200}, {"l1": 1e-3}])
def test_a_table_in_raw_units_arrives_under_jit(penalty):
    x, y = oracle.draw(3)
    x = np.c_[x * [2e4, 12, 0.1, 1e7] + [6e4, 45, 0.5, 1.7e9], np.eye(3)[np.arange(200) % 3]]
    traced = jax.jit(lambda x: lc.fit(x, y, **penalty))(x)
    assert traced.status == lc.Status.CONVERGED
    assert traced.objective == pytest.approx(lc.fit(x, y, **penalty).objective, rel=1e-5)


def test_what_float32_cannot_prove_is_said_or_finished_in_float64():
    x, y = oracle.draw()
    x = np.float32(np.c_[x[:, 0], x[:, 0] + 2e-5 * x[:, 1:].sum(axis=1)])
    least = oracle.objective(oracle.newton(x, y), x, y)
    assert jax.jit(lambda x: lc.fit(x, y))(x).status == lc.Status.STALLED
    assert lc.fit(x, y).objective == pytest.approx(least, rel=1e-7)


def test_wide_data_is_proved_or_not_called_converged(monkeypatch):
    """With a small limit on matrices, a few columns are already too many for an exact solve."""
    monkeypatch.setattr(hessian, "MAX_ORDER", 8)
    x, y = oracle.draw(d=12)
    for l2 in (0.0, np.r_[0, 0, np.ones(10)]):
        result = lc.fit(sparse.csr_array(x), y, l2)
        least = oracle.objective(oracle.newton(x, y, l2), x, y, l2)
        assert oracle.objective(result.params, x, y, l2) - least <= result.gap + 1e-15
    with pytest.raises(lc.SeparationError):
        lc.fit(sparse.csr_array(x), x[:, 0] > x[:, 1])


def test_an_objective_that_overflows_is_not_converged():
    x, y = oracle.draw()
    x[:2, 0], y[:2] = 1.6e38, 1
    result = jax.jit(lambda x: lc.fit(x, y, 0.1, offset=np.full(200, -3e38)))(x)
    assert result.status != lc.Status.CONVERGED


@pytest.mark.parametrize("tol", [1e-7, 1e-12])
def test_the_least_norm_keeps_the_proof(tol):
    for seed in range(6):
        x, y = oracle.draw(seed=seed)
        x = np.float32(np.c_[x, x[:, 0] + x[:, 1]])
        result = lc.fit(x, y, tol=tol)
        reduced = [np.delete(x, column, axis=1) for column in (0, 1, 4)]
        least = max(oracle.objective(oracle.newton(part, y), part, y) for part in reduced)
        assert oracle.objective(result.params, x, y) - least <= result.gap + 1e-14 <= 1.1 * tol


@pytest.mark.parametrize("seed", [258, 830])
def test_near_ties_under_l1_in_float32(seed):
    problem = hostile.draw(seed, 2, np.float32, lasso=True)
    least = hostile.least(problem)
    for max_iter in (12, 16, 2000):
        result = jax.tree.map(np.asarray, traced_outcome(True, *problem[:6], max_iter))
        assert hostile.objective(problem, result.params) - least <= result.gap


def test_a_weight_too_small_for_float32_is_not_lost_from_the_proof():
    x, y = oracle.draw(n=200)
    x[:, 0] = 0
    x[:10, 0], y[:10] = 3.3e38, np.arange(10) < 7
    x = x.astype(np.float32)
    least = lc.fit(x.astype(np.float64), y, 0.01).objective
    traced = jax.jit(lambda x: lc.fit(x, y, 0.01))(x)
    assert oracle.objective(traced.params, x, y, 0.01) - least <= traced.gap
    assert traced.status == lc.Status.STALLED
    assert lc.fit(x, y, 0.01).params.w.dtype == np.float64


def test_float32_proofs_hold_with_the_default_compiler():
    """It fuses and reorders sums, so its rounding is not that of the other tests."""
    chosen = "near_ties or (every_iteration and traced)"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    subprocess.run([*command, "-k", chosen], env=os.environ | {"XLA_FLAGS": ""}, check=True)
