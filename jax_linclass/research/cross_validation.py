"""`cross_validate`: choosing a penalty by the log loss on held-out rows."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jax_linclass.core import losses
from jax_linclass.data.checks import Batch
from jax_linclass.data.explicit import on_any_mesh
from jax_linclass.data.rows import Block
from jax_linclass.data.tracing import exact_arithmetic
from jax_linclass.research.folds import make_folds
from jax_linclass.research.grids import make_grid
from jax_linclass.research.path import Progress, walk
from jax_linclass.solver.fitter import Fitter, open_fitter
from jax_linclass.solver.problem import ABSENT_BIAS, Theta, block_logits
from jax_linclass.solver.result import Fit

# The loss of a row whose class its fold never saw. It is the same for every penalty.
UNSEEN_CLASS_LOSS = -np.log(np.finfo(np.float64).eps)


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
    x: Any,
    y: Any,
    l2: Any = None,
    l1: Any = None,
    folds: Any = 5,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    n_classes: int | None = None,
    progress: Progress | None = None,
    **options: Any,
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
    batch = Batch(x, y, sample_weight, offset)
    fitter = open_fitter(
        batch, n_classes, (key, l2, l1), resident=True, reuse_curvature=True, **options
    )
    if fitter.data.traced:
        raise ValueError(
            "cross_validate works only outside jit and vmap. Inside them use fit_many."
        )
    grid, weight = make_grid(fitter, l2, l1), fitter.data.row_weights()
    folds = make_folds(key, folds, np.asarray(next(fitter.data.chunks()).y), weight, groups)
    scores, starts = np.empty((2, len(folds), len(grid.l2))), {}
    for number, fold in enumerate(folds):
        train, test = (np.bincount(rows, minlength=len(weight)) * weight for rows in fold)
        for done, (point, fit) in enumerate(walk(fitter, grid, train), 1):
            scores[:, number, point], starts[point] = _score(fitter, fit, test), fit.params
            if progress is not None:
                progress(number * len(grid.l2) + done, scores[0].size)
    best = int(scores[0].mean(axis=0).argmin())
    refit = fitter.fit(grid.l2[best], grid.l1[best], starts[best])
    return CrossValidation(grid.l2, grid.l1, scores[0], scores[1], best, refit)


def _score(fitter: Fitter, fit: Fit, weights: np.ndarray) -> np.ndarray:
    dtype = fitter.data.staged_dtype() or fitter.data.dtype
    theta = np.nan_to_num(fitter.to_theta(fit.params), nan=ABSENT_BIAS).astype(dtype)
    with exact_arithmetic(dtype == np.float64):
        sums = np.asarray(fitter.rows(dtype, weights).reduce(_block_scores, theta), np.float64)
    return sums[:2] / sums[2]


def _block_scores(block: Block, theta: Theta) -> Float[Array, "3"]:
    z = block_logits(theta, block)
    t = losses.targets(block.y, z)
    loss = losses.cross_entropy(z, t)
    unseen = jnp.any((z < ABSENT_BIAS / 2) & (t > 0), axis=0)
    hit = jnp.take_along_axis(losses.class_shares(t), losses.decision(z)[None], axis=0)[0]
    return (
        jnp.stack([jnp.where(unseen, UNSEEN_CLASS_LOSS, loss), hit, jnp.ones_like(hit)])
        @ block.weight
    )
