"""Running the solver under vmap, on as many lanes at a time as a bounded memory holds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jax_linclass.core.losses import n_logits
from jax_linclass.data import devices
from jax_linclass.data.compiling import quiet_blas
from jax_linclass.data.dataset import Dataset
from jax_linclass.data.rows import Resident
from jax_linclass.data.tracing import exact_arithmetic
from jax_linclass.research.path import Progress
from jax_linclass.solver.attempts import HASTY_ITER
from jax_linclass.solver.curvature import Curvature
from jax_linclass.solver.fitter import Fitter, limited
from jax_linclass.solver.gram import PIECE_ENTRIES
from jax_linclass.solver.plan import Plan
from jax_linclass.solver.result import Fit, Status
from jax_linclass.solver.solve import Request, Solution, solve_whole, starting_curvature

CPU_ENTRIES = 2**20  # for all lanes together; an accelerator gets 32 times as many


def fit_lanes(
    fitter: Fitter, l2: Any, l1: Any, items: Any, weights_of: Callable, progress: Progress | None
) -> Fit:
    """One fit per item. `weights_of` turns some items into their row weights (items, n)."""
    data, (l2, l1) = fitter.data, fitter.penalties(l2, l1)
    if data.traced:
        width = _width(data, fitter.request(l2, l1, None, np.dtype(np.float32)).plan, len(items))
        return jax.lax.map(
            lambda item: fitter.fit(l2, l1, None, weights_of(item[None])[0]),
            items,
            batch_size=width,
        )

    # All lanes start from the optimum on the whole data, and from its curvature.
    whole, _ = fitter.attempt(l2, l1, None, None)
    if whole.status == Status.INVALID_INPUT:
        data.find_bad_value()
    init = whole.params if whole.status == Status.CONVERGED else None
    dtype = data.staged_dtype() or data.dtype
    request = fitter.request(l2, l1, init, dtype)
    cost = max(request.plan.rebuild_cost, 4)
    plan = replace(request.plan, polish=False, lanes=True, rebuild_cost=cost)
    request = request._replace(plan=plan)
    width = _width(data, request.plan, len(items))
    with exact_arithmetic(dtype == np.float64):
        rows = fitter.rows(dtype)
        curvature = fitter.program(starting_curvature)(rows, request)

    def solve_chunk(places: np.ndarray, max_iter: int) -> Solution:
        weights = weights_of(items[np.resize(places, width)])
        with exact_arithmetic(dtype == np.float64), quiet_blas():
            program = fitter.program(_solve_lanes, tiny=False)
            solution = program(
                fitter.reweighted(rows, weights.T), limited(request, max_iter), curvature
            )
            return jax.tree.map(lambda a: np.asarray(a)[: len(places)], solution)

    # Lanes wait for the slowest. So they get only as long as most need, and the few that need
    # longer are done again, together.
    most = min(fitter.max_iter, HASTY_ITER)
    patience = min(2 * cost - 1, most) if width >= 32 and len(items) > 2 * width else most
    parts: list[Solution] = []
    for places in np.split(np.arange(len(items)), range(width, len(items), width)):
        parts.append(solve_chunk(places, patience))
        if np.mean(parts[-1].status == Status.ITERATION_LIMIT) > 0.2:
            patience = min(2 * patience, most)
        if progress is not None:
            progress(int(places[-1]) + 1, len(items))
    solutions = jax.tree.map(lambda *a: np.concatenate(a), *parts)
    slow = np.flatnonzero((solutions.status == Status.ITERATION_LIMIT) & (solutions.n_iter < most))
    for start in range(0, len(slow), width):
        places = slow[start : start + width]
        _overwrite(solutions, places, solve_chunk(places, most))

    fits = jax.tree.map(np.array, fitter.result(solutions, l2, l1))
    for lane in np.flatnonzero(fitter.in_doubt(solutions)):
        alone, _ = fitter.attempt(l2, l1, init, weights_of(items[lane : lane + 1])[0])
        _overwrite(fits, lane, alone)
    return fitter.narrowed(fits, solutions)


def _overwrite(lanes: Any, places: Any, values: Any) -> None:
    for field, value in zip(jax.tree.leaves(lanes), jax.tree.leaves(values)):
        field[places] = value


def _solve_lanes(rows: Resident, request: Request, curvature: Curvature) -> Solution:
    """The weights have a last axis of lanes. x has none, so all lanes share each matrix product."""

    def lane(weight: jax.Array) -> Solution:
        blocks = rows.blocks._replace(weight=weight)
        return solve_whole(replace(rows, blocks=blocks), request, curvature)

    return jax.vmap(lane, in_axes=-1)(rows.blocks.weight)


def _width(data: Dataset, plan: Plan, n_lanes: int) -> int:
    k, order = n_logits(data.n_classes), data.n_features + 1
    n_blocks, block_rows, _ = data.layout
    matrices = {"full": (k * order) ** 2, "blocks": k * order**2, "diagonal": plan.n_rotated**2}
    entries = 4 * matrices[plan.kind] + 30 * k * order + 4 * k * n_blocks * block_rows
    shared = plan.sample_rows is None and block_rows * order**2 <= PIECE_ENTRIES
    if (plan.kind != "diagonal" and not shared) or plan.unpenalised:
        entries += (
            2 * order * (plan.sample_rows or block_rows) * (k * k if plan.kind == "full" else k)
        )
    entries += 2 * block_rows * plan.n_rotated
    if data.entries_per_row is not None:
        entries += int(k * block_rows * data.entries_per_row)
    most = max(CPU_ENTRIES * (1 if devices.platform(data.mesh) == "cpu" else 32) // entries, 1)
    return -(-n_lanes // -(-n_lanes // most))
