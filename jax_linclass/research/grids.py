"""Grids of penalties: the user's own, or one that suits the data."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from jax_linclass.core.arrays import namespace
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Block
from jax_linclass.rows.dataset import Dataset
from jax_linclass.runtime.tracing import has_tracer
from jax_linclass.solver.examine import examine
from jax_linclass.solver.optimum import WarmStart, optimum
from jax_linclass.solver.task import Task

N_POINTS = 20
HUGE_PENALTY = 1e30


class Grid(NamedTuple):
    l2: Matrix  # (points,) or (points, d)
    l1: Matrix


def strongest_first(grid: Grid) -> np.ndarray:
    """The points in order of their penalties, unless those are traced."""
    if has_tracer(grid):
        return np.arange(len(grid.l2))
    return np.lexsort([-penalty.reshape(len(penalty), -1).sum(axis=1) for penalty in grid])


def n_points(l2: Matrix, l1: Matrix) -> int:
    """Before the grid is made or checked."""
    if isinstance(l2, str) or isinstance(l1, str) or (l2 is None and l1 is None):
        return N_POINTS
    return max(
        len(p) if hasattr(p, "__len__") and getattr(p, "ndim", True) else 1 for p in (l2, l1)
    )


def make_grid(task: Task, l2: Matrix, l1: Matrix) -> tuple[Grid, WarmStart]:
    """A number stands at every point. "auto" is a grid from no effect down to little penalty."""
    penalties, warm = {"l2": "auto" if l2 is None and l1 is None else l2, "l1": l1}, WarmStart()
    for name, value in penalties.items():
        if isinstance(value, str):
            if value != "auto" or task.data.traced:
                raise ValueError(f'{name} must be a grid or, outside jit and vmap, "auto".')
            value, warm = _automatic(task, name, warm)
        value = checks.as_numbers(name, 0.0 if value is None else value)
        value = value if has_tracer(value) else np.asarray(value, np.float64)
        penalties[name] = value.reshape(1) if value.ndim == 0 else value
    lengths = {len(value) for value in penalties.values()}
    if 0 in lengths or len(lengths - {1}) > 1:
        raise ValueError("The grids of l2 and l1 must have one length, and not be empty.")
    grid = Grid(*(value.repeat(max(lengths) // len(value), axis=0) for value in penalties.values()))
    for point in zip(*grid):
        task.penalties(*point)
    return grid, warm


def _automatic(task: Task, name: str, warm: WarmStart) -> tuple[np.ndarray, WarmStart]:
    data, one = task.data, np.ones(())
    if name == "l1" and next(data.chunks()).offset is not None:
        warm = optimum(task, 0.0, HUGE_PENALTY, warm).warm  # its bias is not the base rate
    warm = warm.staged(data, task.precision(one, one))
    rows, problem, (_, _, gradient) = examine(task, one, one, warm)
    scale = problem.scale[:-1]
    first, second = rows.reduce(_block_moments, scale, grain="block") / problem.total_weight
    variance = np.maximum(second - first**2, 0) * np.float64(scale) ** 2
    return _spanning(name, variance, np.float64(abs(gradient[:, :-1]).max(axis=0)), data), warm


def _spanning(name: str, variance: Matrix, slopes: Matrix, data: Dataset) -> np.ndarray:
    """From each column's variance, and the least L1 that keeps it at zero."""
    if not variance.any():
        return np.geomspace(1, 1e-4, N_POINTS)
    # One column in huge units must not lift the whole grid above what the others need.
    typical = np.median(variance[variance > 0])
    if name == "l2":
        low = min(variance.sum(), 100 * typical * len(variance)) / (1e4 * data.n_rows)
        return np.geomspace(variance.sum(), low, N_POINTS)
    high = 1.001 * slopes.max() or 1.0
    ratio = 1e-3 if data.n_rows > data.n_features else 1e-2
    ratio *= min(1, 30 * np.sqrt(typical / max(variance[slopes.argmax()], typical)))
    return np.geomspace(high, high * ratio, N_POINTS)


def _block_moments(block: Block, scale: Array) -> Array:
    x, weight = block.x * (1 / scale), block.weight[None]
    return namespace(scale).concatenate([weight @ x, weight @ x**2])
