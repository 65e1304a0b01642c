"""Grids of penalties: the user's own, or one that suits the data."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from jax_linclass.core.arrays import namespace
from jax_linclass.functions.scores import ABSENT_BIAS
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Matrix
from jax_linclass.research.multilabel import Labels
from jax_linclass.rows.block import Block, Labelled
from jax_linclass.rows.dataset import Dataset
from jax_linclass.runtime.tracing import has_tracer
from jax_linclass.runtime.trees import item
from jax_linclass.solver.objective import base_rates, evaluate, pose
from jax_linclass.solver.optimum import optimum
from jax_linclass.solver.task import Task
from jax_linclass.solver.totals import add_up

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


def make_grid(task: Task, l2: Matrix, l1: Matrix, labels: Labels | None = None) -> Grid:
    """A number stands at every point. "auto" is a grid from no effect down to little penalty."""
    penalties = {"l2": "auto" if l2 is None and l1 is None else l2, "l1": l1}
    for name, value in penalties.items():
        if isinstance(value, str):
            if value != "auto" or task.data.traced:
                raise ValueError(f'{name} must be a grid or, outside jit and vmap, "auto".')
            value = _automatic(task, name, labels)
        value = checks.as_numbers(name, 0.0 if value is None else value)
        value = value if has_tracer(value) else np.asarray(value, np.float64)
        penalties[name] = value.reshape(1) if value.ndim == 0 else value
    lengths = {len(value) for value in penalties.values()}
    if 0 in lengths or len(lengths - {1}) > 1:
        raise ValueError("The grids of l2 and l1 must have one length, and not be empty.")
    grid = Grid(*(value.repeat(max(lengths) // len(value), axis=0) for value in penalties.values()))
    for point in zip(*grid):
        task.penalties(*point)
    return grid


def _automatic(task: Task, name: str, labels: Labels | None) -> np.ndarray:
    precision = task.own_precision

    def slopes_at_zero(lines: Labelled | None) -> np.ndarray:
        rows, totals = task.rows(precision, lines), add_up(task.data, lines)
        problem = pose(totals, task.coordinates, 0.0, None, task.bias, precision.dtype)
        theta = base_rates(problem, totals)
        if name == "l1" and totals.offset is not None:  # the best bias is then not the base rate
            empty = optimum(task, 0.0, HUGE_PENALTY).fit.params
            theta = task.coordinates.theta(empty, ABSENT_BIAS).astype(precision.dtype)
        return abs(evaluate(rows, problem, theta).gradient[:, :-1]).max(axis=0) * scale

    with task.working():
        rows, scale = task.rows(precision), task.coordinates.scale
        slopes = slopes_at_zero(None)
        if labels is not None and name == "l1":
            for column in np.arange(labels.matrix.shape[1])[:, None]:
                lines = item(labels.lines(column), 0)
                if len(np.unique(lines.y[lines.weight > 0])) > 1:
                    slopes = np.maximum(slopes, slopes_at_zero(lines))
        total_weight = add_up(task.data).class_weight.sum()
        first, second = rows.reduce(_block_moments, copies=True)[:, :-1] / total_weight
        return _spanning(name, np.maximum(second - first**2, 0) * scale**2, slopes, task.data)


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


def _block_moments(block: Block) -> Array:
    designs, weight = (block.design, block.design.squared()), block.weight[None]
    return namespace(weight).concatenate([design.pull_back(weight) for design in designs])
