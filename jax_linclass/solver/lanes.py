"""Many weightings or labellings of one task, in as many lanes at a time as fit in memory."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import jax
import numpy as np

from jax_linclass.inputs.batch import Matrix, Numbers
from jax_linclass.rows.block import Labelled, Rows
from jax_linclass.rows.dataset import Dataset
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.arrays import FLOAT32
from jax_linclass.runtime.batching import Lanes, spread
from jax_linclass.runtime.compiling import compiled
from jax_linclass.runtime.control import item
from jax_linclass.solver.attempting import COLD, Outcome, WarmStart, running
from jax_linclass.solver.attempts import HASTY_ITER, Attempt
from jax_linclass.solver.curvature.diagonal import Diagonal
from jax_linclass.solver.examine import examine
from jax_linclass.solver.optimum import optimum
from jax_linclass.solver.plan import Measured, Plan
from jax_linclass.solver.planning import lanes_plan
from jax_linclass.solver.result import Fit, Status
from jax_linclass.solver.solve import Request, Solution, solve, solve_whole, starting_curvature
from jax_linclass.solver.task import Task
from jax_linclass.solver.working_sets import restricted, used_columns, with_zeros

T = TypeVar("T")
Progress = Callable[[int, int], None]  # fits done, fits in all

FEWEST_REGROUPED = 32  # lanes; of fewer, the slowest is not much slower than the rest
MOST_SLOW_SHARE = 0.2
SHARED_ROOM, MOST_ENTRIES = 8, 2**26  # for lanes: times the entries of x, and at most
ENTRIES_PER_PARAMETER, ENTRIES_PER_LOGIT = 30, 4


def fit_lanes(
    task: Task,
    l2: Numbers,
    l1: Numbers,
    items: Matrix,
    lines_of: Callable[[Matrix], Labelled],
    progress: Progress | None,
    alike: bool = True,
) -> Fit:
    """One fit per item. `lines_of` turns some items into their weights and labels (items, n).

    Fits that are `alike` start from the optimum on the whole data. All start with one curvature.
    """
    data, (l2, l1) = task.data, task.penalties(l2, l1)
    if (columns := used_columns(task, l2, l1)) is not None:
        fits = fit_lanes(*restricted(task, columns, l2, l1), items, lines_of, progress, alike)
        return with_zeros(fits, columns, data.n_features, l2, l1)

    def alone(one: Matrix, warm: WarmStart) -> Outcome:
        return optimum(task, l2, l1, warm, item(lines_of(one[None]), 0))

    if data.traced:
        width = _width(task, task.request(l2, l1, None, FLOAT32).plan, len(items))
        return jax.lax.map(lambda one: alone(one, COLD).fit, items, batch_size=width)
    warm = COLD.staged(data, task.precision(l2, l1))
    if alike:
        whole, warm, _ = optimum(task, l2, l1, warm)
        warm = warm if whole.status == Status.CONVERGED else warm._replace(params=None)
    else:
        examine(task, l2, l1, warm)  # which raises for a bad value in x
    solutions = _solve_all(task, l2, l1, warm, items, lines_of, progress)

    fits, narrow = task.result(solutions, l2, l1), True
    overflowed = (solutions.status == Status.INVALID_INPUT) & (warm.dtype != task.widest)
    for lane in np.flatnonzero(solutions.stopped_short | overflowed).tolist():
        fit, later, _ = alone(items[lane], warm)
        warm, narrow = later._replace(params=warm.params), narrow and fit.params.w.dtype == FLOAT32
        _overwrite(fits, lane, fit)
    return task.narrowed(fits, solutions) if narrow else fits


def _solve_all(
    task: Task,
    l2: Matrix,
    l1: Matrix,
    warm: WarmStart,
    items: Matrix,
    lines_of: Callable[[Matrix], Labelled],
    progress: Progress | None,
) -> Solution:
    """The first attempt at each."""
    data, dtype = task.data, np.dtype(warm.dtype)
    rows, request = data.reweighted(warm.rows, None), task.request(l2, l1, warm.params, dtype)
    costs = task.costs(dtype)._replace(lanes=_width(task, request.plan, len(items)))
    plan = lanes_plan(request.plan, costs, data.layout.block_rows)
    attempt = Attempt(plan, dtype, patient=not plan.unpenalised)
    width, most = _width(task, plan, len(items)), min(task.max_iter, HASTY_ITER)
    if data.at_once and task.screens(l1):  # working sets differ from lane to lane
        most = 0

    def solve_some(places: np.ndarray, max_iter: int) -> Solution:
        lines = lines_of(items[np.resize(places, width)])
        if data.at_once:  # which has no program whose shape it must keep
            lines = jax.tree.map(lambda part: part[: len(places)], lines)
        together = _on_numpy if data.at_once else _compiled
        with running(data, rows, dtype):
            solution = together(data, rows, lines, attempt.applied(request, max_iter), curvature)
        return jax.tree.map(lambda a: np.asarray(a)[: len(places)], solution)

    with running(data, rows, dtype) as run:
        curvature = run(starting_curvature)(rows, attempt.applied(request, most))
    # Lanes wait for the slowest. So they get only as long as most need, and the few that need
    # longer are done again, together.
    regroup = width >= FEWEST_REGROUPED and len(items) > 2 * width
    patience, parts = min(2 * plan.measure_passes - 1, most) if regroup else most, []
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
    return solutions


def _overwrite(lanes: T, places: np.ndarray | int, values: T) -> None:
    for field, value in zip(jax.tree.leaves(lanes), jax.tree.leaves(values)):
        field[places] = value


def _on_numpy(
    data: Dataset, rows: Rows, lines: Labelled, request: Request, curvature: Measured
) -> Solution:
    count = len(lines.weight)
    if isinstance(request.plan.curvature, Diagonal):  # only lanes can be indexed by lanes
        l2, frozen = spread(request.l2, count), spread(request.frozen, count)
        request = request._replace(l2=l2, frozen=frozen)
    solution, _ = solve(data.reweighted(rows, jax.tree.map(Lanes, lines)), request, curvature)
    return jax.tree.map(lambda a: spread(a, count).values, solution)


def _compiled(
    data: Dataset, rows: Rows, lines: Labelled, request: Request, curvature: Measured
) -> Solution:
    lanes = data.reweighted(rows, jax.tree.map(np.transpose, lines))
    program = compiled(_solve_lanes, data.profile, False, "labelled")
    return program(lanes, request, curvature, lines.y is not None)


def _solve_lanes(rows: Resident, request: Request, curvature: Measured, labelled: bool) -> Solution:
    """Weights, and labels of their own, have a last axis of lanes. x has none, so all lanes share
    each matrix product."""

    def lane(lines: Labelled) -> Solution:
        blocks = lines.applied(rows.blocks, lambda part: part)
        return solve_whole(replace(rows, blocks=blocks), request, curvature)

    own = Labelled(rows.blocks.weight, rows.blocks.y if labelled else None)
    return jax.vmap(lane, in_axes=-1)(own)


def _width(task: Task, plan: Plan, n_lanes: int) -> int:
    costs, block_rows = task.costs(FLOAT32), task.data.layout.block_rows
    entries = plan.curvature.lane_entries(costs, block_rows)
    entries += costs.k * (ENTRIES_PER_PARAMETER * costs.order + ENTRIES_PER_LOGIT * costs.n)
    entries += int(costs.k * block_rows * (costs.entries_per_row or 0))
    entries += 2 * block_rows * costs.order * costs.k * bool(plan.unpenalised)
    # Lanes on small data should stay in cache. On large data, they should share its reading.
    room = min(SHARED_ROOM * costs.n * int(costs.entries_per_row or costs.order), MOST_ENTRIES)
    most = max(max(costs.profile.lane_entries, room) // entries, 1)
    return -(-n_lanes // -(-n_lanes // most))
