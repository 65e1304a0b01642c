"""`cross_validate`: choosing a penalty by the log loss on held-out rows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jax_linclass.core import losses
from jax_linclass.core.arrays import namespace
from jax_linclass.functions.scores import ABSENT_BIAS, held_out_losses
from jax_linclass.inputs.batch import Batch, Features, Numbers
from jax_linclass.research.folds import make_folds
from jax_linclass.research.grids import make_grid, n_points
from jax_linclass.research.path import walk
from jax_linclass.rows.block import Block
from jax_linclass.runtime.explicit import on_any_mesh
from jax_linclass.solver.lanes import Progress
from jax_linclass.solver.optimum import WarmStart, optimum, proved
from jax_linclass.solver.problem import Theta, block_logits
from jax_linclass.solver.result import Fit
from jax_linclass.solver.task import DEFAULT_MAX_ITER, DEFAULT_TOL, Options, Task, open_task


class CrossValidation(NamedTuple):
    """Held-out scores over a grid.

    Attributes:
        l2, l1: (points,), the grid.
        log_loss, accuracy: (folds, points), weighted like the rows.
        best: the point with the least mean log loss.
        fit: the `Fit` on all rows at that point. `fit.l2` and `fit.l1` are the best penalties.
    """

    l2: Float[np.ndarray, " points"]
    l1: Float[np.ndarray, " points"]
    log_loss: Float[np.ndarray, "folds points"]
    accuracy: Float[np.ndarray, "folds points"]
    best: int
    fit: Fit


@on_any_mesh
def cross_validate(
    key: PRNGKeyArray,
    x: Features,
    y: Numbers,
    l2: Numbers | str | None = None,
    l1: Numbers | str | None = None,
    folds: int | Numbers | Iterable[tuple] = 5,
    *,
    groups: Numbers | None = None,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
    n_classes: int | None = None,
    progress: Progress | None = None,
    bias: bool = True,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    mesh: Mesh | None = None,
    jit: bool | None = None,
) -> CrossValidation:
    """Score a grid of penalties on held-out rows, and refit the best. The rest is as for `path`.

    Args:
        folds: a number of stratified folds; or each row's fold (n,), with -1 for rows that always
            train; or a mask (n,) of validation rows; or pairs of (train, test) row indices.
        groups: (n,). Rows of one group stay in one fold.

    >>> import jax
    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> scores = cross_validate(jax.random.key(0), x, x[:, 0] > 0, l2=[10.0, 0.01])
    >>> scores.log_loss.shape, float(scores.fit.l2)
    ((5, 2), 0.01)
    """
    batch, options = Batch(x, y, sample_weight, offset), Options(bias, tol, max_iter, mesh, jit)
    n_fits = n_points(l2, l1) * (folds if isinstance(folds, int) else 5)
    task = open_task(batch, n_classes, options, (key, l2), l1, n_fits, resident=True)
    if task.data.traced:
        raise ValueError("cross_validate works only outside jit and vmap. There, use fit_many.")
    (grid, start), weight = make_grid(task, l2, l1), task.data.row_weights()
    splits = make_folds(key, folds, np.asarray(next(task.data.chunks()).y), weight, groups)
    scores, optima = np.empty((2, len(splits), len(grid.l2))), {}
    for number, fold in enumerate(splits):
        train, test = (np.bincount(rows, minlength=len(weight)) * weight for rows in fold)
        for done, (point, fit, warm) in enumerate(walk(task, grid, start, train), 1):
            scores[:, number, point] = _score(task, warm, test)
            optima[point], start = fit.params, warm
            if progress is not None:
                progress(number * len(grid.l2) + done, scores[0].size)
    best = int(scores[0].mean(axis=0).argmin())
    refit = optimum(task, grid.l2[best], grid.l1[best], start._replace(params=optima[best]))
    return CrossValidation(grid.l2, grid.l1, scores[0], scores[1], best, proved(task, refit))


def _score(task: Task, warm: WarmStart, weights: np.ndarray) -> np.ndarray:
    theta = task.coordinates.theta(warm.params, ABSENT_BIAS).astype(warm.dtype)
    rows = task.data.driven(task.data.reweighted(warm.rows, weights))
    sums = np.asarray(rows.reduce(_block_scores, theta), np.float64)
    return sums[:2] / sums[2]


def _block_scores(block: Block, theta: Theta) -> Float[Array, "3"]:
    xp, z = namespace(theta), block_logits(theta, block)
    t = losses.targets(block.y, z)
    hit = xp.take_along_axis(losses.class_shares(t), losses.decision(z)[None], axis=0)[0]
    return xp.stack([held_out_losses(z, t), hit, xp.ones_like(hit)]) @ block.weight
