"""A fit under a trace: the plan that its shapes call for, and the program that carries it out."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jax_linclass.core.arrays import Array
from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.arrays import appended
from jax_linclass.runtime.tracing import has_tracer
from jax_linclass.solver import hessian
from jax_linclass.solver.coordinates import Coordinates, column_scales
from jax_linclass.solver.diagnosis.redundancy import find_ties
from jax_linclass.solver.objective import (
    Problem,
    Theta,
    admissible,
    base_rates,
    evaluate,
    pose,
)
from jax_linclass.solver.result import Fit, Status, make_fit
from jax_linclass.solver.task import Task
from jax_linclass.solver.totals import Totals, add_up
from jax_linclass.solver.traced import steps
from jax_linclass.solver.traced.implicit import follow_optimum
from jax_linclass.solver.traced.loop import newton
from jax_linclass.solver.traced.steps import Plan


def traced_fit(task: Task, l2: Matrix, l1: Matrix, init: Params | None, weights: Matrix) -> Fit:
    """One precision must do, so it is the widest."""
    data, dtype = task.data, task.widest
    known = sum(penalty for penalty in (l2, l1) if not has_tracer(penalty))
    plan = steps.choose_plan(
        task.costs(dtype),
        bias=task.bias,
        has_l1=has_tracer(l1) or bool(l1.any()),
        n_unpenalised=int(np.count_nonzero(np.zeros(data.n_features) + known == 0)),
        is_certain=not has_tracer(l2, l1),
        data_eps=float(np.finfo(min(data.dtype, dtype)).eps),
        in_one_place=data.mesh is None,
    )
    rows = data.reweighted(data.resident(next(data.chunks()), dtype), weights)
    totals, scale = add_up(data, weights, dtype), None
    if not has_tracer(next(data.chunks()), weights) and data.profile.cached and data.mesh is None:
        scale, plan = _surveyed(task, plan, totals)
    numbers = (a.astype(dtype) for a in (data.shift, l2, l1))
    limits = jnp.asarray(task.tol, dtype), jnp.asarray(task.max_iter, np.int32)
    with jax.default_matmul_precision("highest"), np.errstate(all="ignore"):
        params, *outcome = _solve(plan, rows, totals, scale, *numbers, init, *limits)
    params = Params(*(part.astype(min(data.dtype, dtype)) for part in params))
    return make_fit(params, *outcome, l2, l1, task.bias)


def _surveyed(task: Task, plan: Plan, totals: Totals) -> tuple[Array, Plan]:
    """Data that the trace closes over gets its scales from NumPy, and is searched for ties only if
    it has some. That is a quarter of the program."""
    data, dtype = task.data.on_host(), task.widest
    with task.working():
        rows = data.rows(dtype)
        scale = column_scales(rows, data.n_rows)
        if plan.finds_ties:
            problem = pose(totals, Coordinates(data.shift, scale), 0.0, None, task.bias, dtype)
            rows, every = rows.scaled(1 / scale, data.k), problem.free.any(axis=0)
            ties = find_ties(
                rows, problem, hessian.EVERYTHING, every, 1 + problem.l2, plan.data_eps
            )
            plan = plan._replace(finds_ties=bool(ties.any()))
    return scale, plan


@partial(jax.jit, static_argnums=0)
def _solve(
    plan: Plan,
    rows: Resident,
    totals: Totals,
    scale: Array | None,
    shift: Array,
    l2: Array,
    l1: Array,
    init: Params | None,
    tol: Scalar,
    max_iter: Array,
) -> tuple:
    rows = jax.lax.optimization_barrier(rows)  # or XLA would fold constant data, slowly
    coordinates = Coordinates(shift, column_scales(rows, plan.costs.n) if scale is None else scale)
    rows = rows.scaled(1 / coordinates.scale)
    problem = pose(totals, coordinates, l2, l1 if plan.has_l1 else None, plan.bias, shift.dtype)
    fixed_rows, fixed, totals, init = jax.lax.stop_gradient((rows, problem, totals, init))
    if plan.finds_ties:
        ties = _ties(fixed_rows, fixed, plan, coordinates.scale, jax.lax.stop_gradient(l2))
        problem, fixed = problem._replace(ties=ties), fixed._replace(ties=ties)

    theta = base_rates(fixed, totals)
    if init is not None:  # a warm start that is worse than the cold one is dropped
        both = jnp.stack([admissible(fixed, coordinates.theta(init).astype(theta.dtype)), theta])
        warm, cold = jax.lax.map(lambda one: evaluate(fixed_rows, fixed, one).objective, both)
        theta = jax.lax.stop_gradient(jnp.where(warm <= cold, *both))
    end = newton(fixed_rows, fixed, plan, theta, *jax.lax.stop_gradient((tol, max_iter)))

    theta, objective = follow_optimum(plan, end.point.theta, end.point.objective, rows, problem)
    params = coordinates.params(theta, problem.present[:, 0])
    gap = end.gap + _cost_of_range(end.point.theta, coordinates.scale, fixed, plan.data_eps)
    undone = (end.status == Status.CONVERGED) & ~(gap <= tol * end.point.objective)

    sound = jnp.isfinite(coordinates.scale + l2 + l1) & (l2 >= 0) & (l1 >= 0)
    status = jnp.where(undone, Status.STALLED, end.status)
    status = jnp.where((fixed.prior > 0).sum() < 2, Status.ONE_CLASS, status)
    status = jnp.where(sound.all() & jnp.isfinite(fixed.prior.sum()), status, Status.INVALID_INPUT)
    return params, objective, gap, status, end.n_iter.clip(0)


def _cost_of_range(theta: Theta, scale: Array, problem: Problem, data_eps: float) -> Scalar:
    """In the user's units a weight may overflow, or be flushed to zero. The loss then rises by at
    most that weight times its column's mean size."""
    kind = np.finfo(np.float32 if data_eps > 1e-10 else np.float64)
    size = abs(theta[:, :-1])
    lost = jnp.where(size / scale > kind.max, jnp.inf, jnp.where(size / scale < kind.tiny, size, 0))
    return 2 * problem.heaviest * (lost * (1 + problem.shift[:-1])).sum()


def _ties(rows: Resident, problem: Problem, plan: Plan, scale: Array, l2: Array) -> Array:
    """float32 cannot see a weak penalty along redundant columns, so those get ties too."""
    considered = problem.free.any(axis=0)
    considered = considered if problem.l1 is None else considered & (problem.l1 == 0)
    strength = jnp.where(l2 > 0, l2 / l2.max(initial=0), 1e-12) if l2.ndim else 1
    cost = appended(strength * (scale.min(initial=np.inf) / scale) ** 2 + 1e-30, 0)
    return find_ties(rows, problem, hessian.EVERYTHING, considered, cost, plan.data_eps)
