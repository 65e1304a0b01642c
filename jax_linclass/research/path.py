"""`path`: the optimum at every point of a grid of penalties."""

from collections.abc import Iterator

import numpy as np
from jax.sharding import Mesh

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Batch, Features, Matrix, Numbers, Source
from jax_linclass.inputs.hints import public
from jax_linclass.research.grids import Grid, make_grid, n_points, strongest_first
from jax_linclass.research.multilabel import Labels, open_labels
from jax_linclass.runtime.trees import item, stacked
from jax_linclass.solver.extrapolation import next_start
from jax_linclass.solver.many import Progress
from jax_linclass.solver.optimum import COLD, optimum, proved
from jax_linclass.solver.result import Fit, with_names
from jax_linclass.solver.task import DEFAULT_MAX_ITER, Options, Task, open_task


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
    multilabel: bool = False,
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
        multilabel: whether y is a label matrix (n, L), as for `fit_multilabel`. The leading axes
            are then (points, L), and a fit that fails raises nothing: look at `status`.
        progress: called with the number of fits done and the number in all.

    The other arguments are those of `fit`.

    >>> fits = path([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1], l1=[1.0, 0.1, 0.01])
    >>> fits.params.w[:, 0, 0].round(2)
    array([0.  , 0.5 , 0.86])
    """
    batch, options = Batch(x, y, sample_weight, offset), Options(bias, tol, max_iter, mesh, jit)
    if multilabel:
        labels = open_labels(batch, n_classes, options, (l2, l1), n_points(l2, l1))
        return label_paths(labels, make_grid(labels.task, l2, l1, labels), progress=progress)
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
    order, warm = strongest_first(grid).tolist(), COLD
    penalties = [(grid.l2[point], grid.l1[point]) for point in order]
    optima: list[Params] = []
    for done, point in enumerate(order):
        if optima:
            warm = warm._replace(params=next_start(optima, penalties[: done + 1]))
        outcome = optimum(task, *penalties[done], warm, weights)
        warm, fit = outcome.warm, proved(task, outcome)
        optima = [*optima[-1:], fit.params]
        yield point, fit


def label_paths(
    labels: Labels, grid: Grid, weights: Matrix = None, progress: Progress | None = None
) -> Fit:
    """(points, labels), in the order of the grid."""
    order = strongest_first(grid)
    penalties = [(grid.l2[point], grid.l1[point]) for point in order]
    return item(labels.paths(penalties, weights, progress=progress), np.argsort(order))
