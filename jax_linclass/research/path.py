"""`path`: the optimum at every point of a grid of penalties."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from jax.sharding import Mesh

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Batch, Features, Matrix, Numbers, Source
from jax_linclass.inputs.hints import public
from jax_linclass.research.grids import Grid, make_grid, n_points, strongest_first
from jax_linclass.runtime.trees import stacked
from jax_linclass.solver.many import Progress
from jax_linclass.solver.optimum import COLD, optimum, proved
from jax_linclass.solver.result import Fit, with_names
from jax_linclass.solver.task import DEFAULT_MAX_ITER, Options, Task, open_task

MOST_STRIDES = 1.5  # like the last, that the prediction may reach


class Passed(NamedTuple):
    strength: float  # of the penalties
    params: Params


@public
def path(
    x: Features | Source,
    y: Numbers | None = None,
    l2: Numbers | str | None = None,
    l1: Numbers | str | None = None,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
    n_classes: int | None = None,
    *,
    progress: Progress | None = None,
    bias: bool = True,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    mesh: Mesh | None = None,
    jit: bool | None = None,
) -> Fit:
    """A `Fit` whose fields have a leading axis, in the order of the grid.

    Each fit starts where the last two optima point, with its neighbour's preconditioner.

    Args:
        l2, l1: each a grid (points,) or (points, d), a number, or "auto" for a grid that suits the
            data. With neither, `l2` is "auto".
        progress: called with the number of fits done and the number in all.

    The other arguments are those of `fit`.

    >>> fits = path([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1], l1=[1.0, 0.1, 0.01])
    >>> fits.params.w[:, 0, 0].round(2)
    array([0.  , 0.5 , 0.86])
    """
    batch, options = Batch(x, y, sample_weight, offset), Options(bias, tol, max_iter, mesh, jit)
    task = open_task(batch, n_classes, options, (l2, l1), n_points(l2, l1))
    grid, fits = make_grid(task, l2, l1), {}
    with task.working():
        for point, fit in walk(task, grid):
            fits[point] = fit
            if progress is not None:
                progress(len(fits), len(grid.l2))
    return with_names(stacked([fits[point] for point in sorted(fits)]), task.data.names)


def walk(task: Task, grid: Grid, weights: Matrix = None) -> Iterator[tuple[int, Fit]]:
    """Each point's place and fit, from the strongest penalty to the weakest."""
    warm = COLD
    passed: list[Passed] = []
    for point in strongest_first(grid).tolist():
        l2, l1 = grid.l2[point], grid.l1[point]
        strength = 0 if task.data.traced else float(l2.sum() + l1.sum())
        if len(passed) == 2 and passed[0].strength > passed[1].strength > strength > 0:
            warm = warm._replace(params=_predicted(passed[0], passed[1], strength, l1))
        outcome = optimum(task, l2, l1, warm, weights)
        warm, fit = outcome.warm, proved(task, outcome)
        passed = [*passed[-1:], Passed(strength, fit.params)]
        yield point, fit


def _predicted(earlier: Passed, last: Passed, strength: float, l1: Matrix) -> Params:
    """On the line through two optima, in the logarithm of the penalty. Under L1 a weight neither
    leaves zero nor passes it, as only the solver can tell whether it should."""
    strides = math.log(last.strength / strength) / math.log(earlier.strength / last.strength)
    strides = min(strides, MOST_STRIDES)
    w, b = (now + strides * (now - then) for then, now in zip(earlier.params, last.params))
    return Params(w * ((w * last.params.w > 0) | (l1 == 0)[..., None]), b)
