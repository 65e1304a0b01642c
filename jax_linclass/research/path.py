"""`path`: the optimum at every point of a grid of penalties."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_linclass.data.checks import Batch
from jax_linclass.data.explicit import on_any_mesh
from jax_linclass.data.tracing import has_tracer
from jax_linclass.research.grids import Grid, make_grid
from jax_linclass.solver.fitter import Fitter, open_fitter
from jax_linclass.solver.result import Fit

Progress = Callable[[int, int], None]  # fits done, fits in all


@on_any_mesh
def path(
    x: Any,
    y: Any = None,
    l2: Any = None,
    l1: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Fit:
    """A `Fit` whose fields have a leading axis, in the order of the grid.

    Each fit starts from its neighbour's optimum and curvature.

    Args:
        l2, l1: each a grid (points,) or (points, d), a number, or "auto" for a grid that suits the
            data. With neither, `l2` is "auto".
        progress: called with the number of fits done and the number in all.
        options: `bias`, `tol`, `max_iter` and `mesh`. These and the rest are as for `fit`.

    >>> fits = path([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1], l1=[1.0, 0.1, 0.01])
    >>> fits.params.w[:, 0, 0].round(2)
    array([0.  , 0.5 , 0.86])
    """
    batch = Batch(x, y, sample_weight, offset)
    fitter = open_fitter(batch, n_classes, (l2, l1), reuse_curvature=True, **options)
    grid, fits = make_grid(fitter, l2, l1), {}
    for point, fit in walk(fitter, grid):
        fits[point] = fit
        if progress is not None:
            progress(len(fits), len(grid.l2))
    return stack([fits[point] for point in sorted(fits)])


def walk(fitter: Fitter, grid: Grid, weights: Any = None) -> Iterator[tuple[int, Fit]]:
    """Each point's place and fit, from the strongest penalty to the weakest."""
    order, init = np.arange(len(grid.l2)), None
    if not has_tracer(grid):
        order = np.lexsort([-penalty.reshape(len(order), -1).sum(axis=1) for penalty in grid])
    for point in order.tolist():
        fit = fitter.fit(grid.l2[point], grid.l1[point], init, weights)
        init = fit.params
        yield point, fit


def stack(fits: list[Fit]) -> Fit:
    return jax.tree.map(lambda *parts: (jnp if has_tracer(parts) else np).stack(parts), *fits)
