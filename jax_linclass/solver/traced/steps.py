"""How the traced loop solves for a step: by Cholesky where it can, or by conjugate gradients."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jax_linclass.core.arrays import Array
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.arrays import appended, dot, eps_of, with_diagonal
from jax_linclass.runtime.linalg import JITTER_GROWTH, JITTER_IN_EPS, inverse_root
from jax_linclass.runtime.trees import Flag, when
from jax_linclass.solver import hessian
from jax_linclass.solver.conjugate_gradient import conjugate_gradient
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.gap import Model, Proof, prove
from jax_linclass.solver.hessian import EVERYTHING, MAX_ORDER, Bases, Selection
from jax_linclass.solver.lasso import iterative, working_set
from jax_linclass.solver.lasso.orthant import Orthant, by_active_sets
from jax_linclass.solver.objective import (
    Mask,
    Point,
    Probabilities,
    Problem,
    Theta,
    hessian_times,
    row_curvature,
    slope_along,
    softened_at,
)
from jax_linclass.solver.preconditioners import diagonal
from jax_linclass.solver.reductions import WIDE
from jax_linclass.solver.traced.row_span import build_row_span, row_basis

DIRECT_PASSES, DIRECT_SECONDS = 100, 2e-3  # what the whole Hessian may cost at every step
PROOF_PASSES = 20
BASIS_PASSES = 100  # that rotating all columns may cost
MOST_PRODUCTS, LOOSEST_SOLVE = 200, 0.3  # in conjugate gradients


class Plan(NamedTuple):
    """All that the traced program depends on, apart from its arrays' shapes."""

    costs: Costs
    bias: bool
    has_l1: bool
    may_be_unpenalised: bool
    data_eps: float  # of the type in which x came
    solver: Literal["cholesky", "row span", "diagonal"]  # the last two precondition
    n_proved: int  # the columns in the proof's Newton step
    finds_ties: bool = False


def choose_plan(
    costs: Costs,
    bias: bool,
    has_l1: bool,
    n_unpenalised: int,
    is_certain: bool,
    data_eps: float,
    in_one_place: bool,
) -> Plan:
    """Unless it `is_certain`, a penalty is traced, and those columns only may have none."""
    _, n, m, k, entries_per_row, *_ = costs

    def affordable(n_columns: int, passes: float) -> bool:
        price = 2 * costs.grams(n, k * n_columns) + costs.factors(k * n_columns)
        return k * n_columns <= MAX_ORDER and price <= passes + DIRECT_SECONDS / costs.pass_seconds

    plan = partial(Plan, costs, bias, has_l1, n_unpenalised > 0, data_eps)
    needed = n_unpenalised + 1 if is_certain and k * (n_unpenalised + 1) <= MAX_ORDER else 1
    spans = m > WIDE * n and entries_per_row is None and in_one_place and not has_l1 and needed == 1
    if not spans and (needed == m or affordable(m, DIRECT_PASSES)):
        return plan("cholesky", m, finds_ties=n_unpenalised > 0 or costs.words == 1)
    counts = [count for count in (3, 9, 33, 129) if count < m and affordable(count, PROOF_PASSES)]
    n_proved = max([needed] if spans else [*counts, needed])
    return plan("row span" if spans and k * (n + 1) <= MAX_ORDER else "diagonal", n_proved)


class Memory(NamedTuple):
    """What each step leaves for the next."""

    bases: Bases | None  # in which the Hessian is built: each class's, or that of the rows' span
    jitter: Scalar
    damping: Scalar  # under L1
    trusted: Flag  # whether the model was solved, and its step taken whole


def first_memory(rows: Resident, problem: Problem, plan: Plan) -> Memory:
    (k, m), dtype = problem.free.shape, problem.l2.dtype
    whitens = plan.solver == "cholesky" and not plan.has_l1
    bases = np.tile(np.eye(m, dtype=dtype), (k, 1, 1)) if whitens else None
    bases = row_basis(rows, problem) if plan.solver == "row span" else bases
    numbers = np.array([JITTER_IN_EPS * eps_of(problem.l2), working_set.FIRST_DAMPING], dtype)
    return Memory(bases, *numbers, np.True_)  # type: ignore[arg-type, call-arg]


def step_and_proof(
    rows: Resident,
    problem: Problem,
    plan: Plan,
    point: Point,
    memory: Memory,
    softened: Flag,
    tol: Scalar,
    may_end: Flag,
) -> tuple[Theta, Proof, Memory]:
    at, moving = softened_at(point.theta, softened), hessian.without_reference(problem, point.theta)
    if plan.solver == "cholesky" and not plan.has_l1:
        matrix = hessian.penalised_hessian(rows, problem, at, EVERYTHING, memory.bases)
        factor = hessian.factorise(matrix, moving, EVERYTHING, memory.bases, memory.jitter)
        proof, step = prove(rows, problem, point, Model(factor, rows), True, at)
        bases = hessian.class_bases(factor, len(step))
        return step, proof, _after_factorising(memory._replace(bases=bases), factor.lost)

    matrix = hessian.penalised_hessian(rows, problem, at) if plan.solver == "cholesky" else None
    if plan.has_l1:
        memory = memory._replace(damping=working_set.next_damping(memory.damping, memory.trusted))
        step, solved = _lasso_step(rows, problem, point, at, matrix, memory)
        memory = memory._replace(trusted=solved)
    elif plan.solver == "row span":
        span = build_row_span(rows, problem, at, memory.bases)
        step = -problem.centred(span.solve(point.gradient)) * problem.free
    else:
        precondition = preconditioner(rows, problem, plan, at)
        size = dot(point.gradient, precondition(point.gradient))
        looseness = jnp.clip((size / point.objective) ** 0.25, 1e-3, LOOSEST_SOLVE)
        times = partial(hessian_times, rows, problem, at)
        step, *_ = conjugate_gradient(
            times, precondition, -point.gradient, looseness, MOST_PRODUCTS
        )

    def try_proof() -> tuple[Proof, Scalar]:
        selection = _loosest_columns(problem, moving, plan.n_proved)
        own = hessian.penalised_hessian(rows, problem, at, selection) if matrix is None else matrix
        own, damping = hessian.damped_for_lasso(own, problem, selection)
        factor = hessian.factorise(own, selection.of(moving), selection, None, memory.jitter)
        found, _ = prove(rows, problem, point, Model(factor, rows, None, damping), True, at)
        return found, factor.lost

    decrement = abs(slope_along(problem, point.theta, point.gradient, step))
    zero = np.zeros((), step.dtype)
    nothing = Proof(zero + np.inf, np.False_, np.False_, zero, zero), zero
    found, lost = when(may_end | (decrement < tol * point.objective), try_proof, nothing)
    return step, found, _after_factorising(memory, lost)


def preconditioner(
    rows: Resident, problem: Problem, plan: Plan, at: Probabilities
) -> Callable[[Theta], Theta]:
    """For conjugate gradients over what is free."""
    costs, curvature = plan.costs, Partial(row_curvature, at)
    if plan.solver == "cholesky":
        matrix, eps = hessian.penalised_hessian(rows, problem, at), eps_of(problem.l2)
        moving = problem.free if plan.has_l1 else hessian.without_reference(problem, problem.free)
        solve = hessian.factorise(matrix, moving, jitter=JITTER_GROWTH * JITTER_IN_EPS * eps).solve
    elif plan.solver == "row span":
        solve = build_row_span(rows, problem, at, row_basis(rows, problem)).solve
    elif plan.has_l1:  # whose zeros need the columns' own axes
        solve = diagonal.build_diagonal(rows, problem, curvature, None).solve
    else:
        rotates_all = costs.grams(costs.n, costs.m, 3) + costs.factors(costs.m, 10) < BASIS_PASSES
        count = costs.m if rotates_all and not costs.entries_per_row else diagonal.MOST_BUSY_COLUMNS
        columns = diagonal.busiest_columns(rows, problem, count)
        solve = diagonal.build_diagonal(rows, problem, curvature, columns, levelled=True).solve
    return lambda v: problem.centred(solve(problem.centred(v))) * problem.free


def _after_factorising(memory: Memory, lost: Scalar) -> Memory:
    """A factor that failed leaves NaN. The next starts afresh, with more jitter."""
    less = jnp.maximum(memory.jitter / 4, JITTER_IN_EPS * eps_of(lost))
    return memory._replace(jitter=jnp.where(jnp.isnan(lost), JITTER_GROWTH * memory.jitter, less))


def _loosest_columns(problem: Problem, moving: Mask, count: int) -> Selection:
    """The bias, and those that the penalty holds least."""
    m = len(problem.l2)
    if count in (1, m):
        return EVERYTHING if count == m else Selection(np.array([m - 1]))
    strength = problem.l2 if problem.l1 is None else problem.l2 + problem.l1**2
    strength = jnp.where(moving.any(axis=0), strength, jnp.inf)[:-1]
    return Selection(appended(jnp.sort(jnp.argsort(strength)[: count - 1]), m - 1))


def _lasso_step(
    rows: Resident,
    problem: Problem,
    point: Point,
    at: Probabilities,
    matrix: Array | None,
    memory: Memory,
) -> tuple[Theta, Flag]:
    squares = diagonal.mean_squares(rows, problem)
    working = working_set.choose_working_set(problem, point, squares)
    if matrix is None:
        subproblem = working_set.Subproblem(rows, problem, at, working, squares, memory.damping)
        found = iterative.iterative_step(subproblem, iterative.TIGHTEST_SOLVE)
        return working_set.recentred(problem, point.theta, found.step), found.solved
    _, sign, slope, _ = working
    curvature = working_set.damped(
        matrix.diagonal().reshape(sign.shape), memory.damping, slope, squares
    )
    damped = with_diagonal(matrix, curvature.ravel())

    def solve(on: Array, values: Array) -> Array:
        root = inverse_root(damped, on, memory.jitter)[0]
        return (root @ values) @ root

    flat = (part.ravel() for part in (*working, curvature))
    found = by_active_sets(Orthant(*flat, lambda lines: lines @ damped, solve))  # type: ignore[call-arg]
    return working_set.recentred(problem, point.theta, found.step.reshape(sign.shape)), found.solved
