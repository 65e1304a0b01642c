"""Many weightings of one task under vmap, in as many lanes as fit in memory, or in turn."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Array

from jax_linclass.inputs.batch import Matrix, Numbers
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.arrays import FLOAT32
from jax_linclass.runtime.compiling import compiled, quiet_blas
from jax_linclass.runtime.control import stacked
from jax_linclass.solver.attempting import WarmStart, running
from jax_linclass.solver.attempts import HASTY_ITER, Attempt
from jax_linclass.solver.optimum import optimum
from jax_linclass.solver.plan import Measured, Plan
from jax_linclass.solver.result import Fit, Status
from jax_linclass.solver.solve import Request, Solution, solve_whole, starting_curvature
from jax_linclass.solver.task import Task

T = TypeVar("T")
Progress = Callable[[int, int], None]  # fits done, fits in all

FEWEST_ROUND_STEPS = 4
FEWEST_REGROUPED = 32  # lanes; of fewer, the slowest is not much slower than the rest
MOST_SLOW_SHARE = 0.2
ENTRIES_PER_PARAMETER, ENTRIES_PER_LOGIT = 30, 4


def fit_lanes(
    task: Task,
    l2: Numbers,
    l1: Numbers,
    items: Matrix,
    weights_of: Callable[[Matrix], Matrix],
    progress: Progress | None,
) -> Fit:
    """One fit per item. `weights_of` turns some items into their row weights (items, n)."""
    data, (l2, l1) = task.data, task.penalties(l2, l1)
    if data.traced:
        return jax.lax.map(
            lambda item: optimum(task, l2, l1, weights=weights_of(item[None])[0]).fit,
            items,
            batch_size=_width(task, task.request(l2, l1, None, FLOAT32).plan, len(items)),
        )

    # All lanes start from the optimum on the whole data, and from its curvature.
    whole, warm, _ = optimum(task, l2, l1)
    warm = warm if whole.status == Status.CONVERGED else warm._replace(params=None)
    if data.at_once:
        return _fit_in_turn(task, l2, l1, warm, items, weights_of, progress)
    rows, dtype = data.reweighted(warm.rows, None), np.dtype(warm.dtype)
    request = task.request(l2, l1, warm.params, dtype)
    steps = max(request.plan.measure_passes, FEWEST_ROUND_STEPS)
    plan = replace(request.plan, polish=False, lanes=True, measure_passes=steps)
    attempt = Attempt(plan, dtype, patient=False)
    width, most = _width(task, attempt.plan, len(items)), min(task.max_iter, HASTY_ITER)

    def solve_some(places: np.ndarray, max_iter: int) -> Solution:
        lanes = data.reweighted(rows, weights_of(items[np.resize(places, width)]).T)
        with running(data, lanes, dtype):
            program = compiled(_solve_lanes, data.profile, False)
            solution = program(lanes, attempt.applied(request, max_iter), curvature)
        return jax.tree.map(lambda a: np.asarray(a)[: len(places)], solution)

    with running(data, rows, dtype) as run:
        curvature = run(starting_curvature)(rows, attempt.applied(request, most))
    # Lanes wait for the slowest. So they get only as long as most need, and the few that need
    # longer are done again, together.
    regroup = width >= FEWEST_REGROUPED and len(items) > 2 * width
    patience, parts = min(2 * steps - 1, most) if regroup else most, []
    for places in np.split(np.arange(len(items)), range(width, len(items), width)):
        parts.append(solve_some(places, patience))
        if np.mean(parts[-1].status == Status.ITERATION_LIMIT) > MOST_SLOW_SHARE:
            patience = min(2 * patience, most)
        if progress is not None:
            progress(int(places[-1]) + 1, len(items))
    solutions = jax.tree.map(lambda *a: np.concatenate(a), *parts)
    slow = np.flatnonzero((solutions.status == Status.ITERATION_LIMIT) & (solutions.n_iter < most))
    for start in range(0, len(slow), width):
        places = slow[start : start + width]
        _overwrite(solutions, places, solve_some(places, most))

    fits, narrow = task.result(solutions, l2, l1), True
    overflowed = (solutions.status == Status.INVALID_INPUT) & (dtype != task.widest)
    for lane in np.flatnonzero(solutions.stopped_short | overflowed).tolist():
        alone = optimum(task, l2, l1, warm, weights_of(items[lane : lane + 1])[0])
        warm = alone.warm._replace(params=warm.params)
        _overwrite(fits, lane, alone.fit)
        narrow &= alone.fit.params.w.dtype == FLOAT32
    return task.narrowed(fits, solutions) if narrow else fits


def _fit_in_turn(
    task: Task,
    l2: Matrix,
    l1: Matrix,
    warm: WarmStart,
    items: Matrix,
    weights_of: Callable[[Matrix], Matrix],
    progress: Progress | None,
) -> Fit:
    """NumPy has no vmap."""
    size = min(len(items), max(task.data.profile.lane_entries // task.data.n_rows, 1))
    task, fits = replace(task, polishes=False), []
    with quiet_blas():
        measured = optimum(task, l2, l1, warm._replace(keeps_curvature=True)).warm
        warm = measured._replace(params=warm.params)
        for start in range(0, len(items), size):
            lines = weights_of(np.resize(items[start : start + size], (size, *items.shape[1:])))
            for weights in lines[: len(items) - start]:
                fits.append(optimum(task, l2, l1, warm, weights).fit)
                if progress is not None:
                    progress(len(fits), len(items))
    return stacked(fits)


def _overwrite(lanes: T, places: np.ndarray | int, values: T) -> None:
    for field, value in zip(jax.tree.leaves(lanes), jax.tree.leaves(values)):
        field[places] = value


def _solve_lanes(rows: Resident, request: Request, curvature: Measured) -> Solution:
    """The weights have a last axis of lanes. x has none, so all lanes share each matrix product."""

    def lane(weight: Array) -> Solution:
        blocks = rows.blocks._replace(weight=weight)
        return solve_whole(replace(rows, blocks=blocks), request, curvature)

    return jax.vmap(lane, in_axes=-1)(rows.blocks.weight)


def _width(task: Task, plan: Plan, n_lanes: int) -> int:
    costs, block_rows = task.costs(FLOAT32), task.data.layout.block_rows
    entries = plan.curvature.lane_entries(costs, block_rows)
    entries += costs.k * (ENTRIES_PER_PARAMETER * costs.order + ENTRIES_PER_LOGIT * costs.n)
    entries += int(costs.k * block_rows * (costs.entries_per_row or 0))
    entries += 2 * block_rows * costs.order * costs.k * bool(plan.unpenalised)
    most = max(costs.profile.lane_entries // entries, 1)
    return -(-n_lanes // -(-n_lanes // most))
