"""`cross_validate`: choosing a penalty by its score on held-out rows."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jax_linclass.core import losses
from jax_linclass.core.arrays import log_softmax, namespace
from jax_linclass.core.model import Params
from jax_linclass.functions.checked import logits
from jax_linclass.functions.scores import ABSENT_BIAS, auc, defined_mean, held_out_losses
from jax_linclass.inputs.batch import Batch, Features, Matrix, Numbers, take
from jax_linclass.inputs.hints import check_key, public
from jax_linclass.research.folds import make_folds
from jax_linclass.research.grids import make_grid, n_points, strongest_first
from jax_linclass.research.path import walk
from jax_linclass.rows.block import Block
from jax_linclass.rows.weights import read_weights
from jax_linclass.runtime import meshes
from jax_linclass.solver.many import Progress
from jax_linclass.solver.objective import Theta
from jax_linclass.solver.optimum import optimum, proved
from jax_linclass.solver.result import Fit, with_names
from jax_linclass.solver.solve import Start
from jax_linclass.solver.task import DEFAULT_MAX_ITER, Options, Task, open_task

SCORES = ("log_loss", "accuracy", "auc")


class CrossValidation(NamedTuple):
    """Held-out scores over a grid.

    Attributes:
        l2, l1: (points,), the grid.
        log_loss, accuracy: (folds, points), weighted like the rows.
        best: the point that was chosen.
        fit: the `Fit` on all rows at that point. `fit.l2` and `fit.l1` are the best penalties.
        scoring: the name of the score that chose it.
        auc: (folds, points), if that is the score. NaN for a fold that holds one class.
    """

    l2: Float[np.ndarray, " points"]
    l1: Float[np.ndarray, " points"]
    log_loss: Float[np.ndarray, "folds points"]
    accuracy: Float[np.ndarray, "folds points"]
    best: int
    fit: Fit
    scoring: str = "log_loss"
    auc: Float[np.ndarray, "folds points"] | None = None


@public
def cross_validate(
    key: PRNGKeyArray,
    x: Features,
    y: Numbers,
    l2: Numbers | str | None = None,
    l1: Numbers | str | None = None,
    folds: int | Numbers | Iterable[tuple] = 5,
    *,
    scoring: Literal["log_loss", "accuracy", "auc"] = "log_loss",
    one_standard_error: bool = False,
    groups: Numbers | None = None,
    sample_weight: Numbers | None = None,
    weights: str | None = None,
    offset: Numbers | None = None,
    n_classes: int | None = None,
    progress: Progress | None = None,
    bias: bool = True,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    mesh: Mesh | None = None,
    jit: bool | None = None,
) -> CrossValidation:
    """Score a grid of penalties on held-out rows, and refit the best. The rest is as for `path`.

    Args:
        folds: a number of stratified folds; or each row's fold (n,), with -1 for rows that always
            train; or a mask (n,) of validation rows; or pairs of (train, test) row indices.
        scoring: what to choose by. The AUC of several classes is the mean of each against the rest.
        one_standard_error: whether to choose the strongest penalty whose mean score is within one
            standard error of the best.
        groups: (n,). A group stays in one fold, and folds are as stratified as that allows.
        weights: how to read `sample_weight`, as for `standard_errors`. A number of folds splits
            counts as it would the repeated rows. Any other row stays whole.

    >>> import jax
    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> scores = cross_validate(jax.random.key(0), x, x[:, 0] > 0, l2=[10.0, 0.01])
    >>> scores.log_loss.shape, float(scores.fit.l2)
    ((5, 2), 0.01)
    """
    check_key(key)
    if scoring not in SCORES:
        raise ValueError(f"scoring must be one of {SCORES}, not {scoring!r}.")
    batch, options = Batch(x, y, sample_weight, offset), Options(bias, tol, max_iter, mesh, jit)
    n_fits = n_points(l2, l1) * (folds if isinstance(folds, int) else 5)
    task = open_task(batch, n_classes, options, (key, l2, l1), n_fits, resident=True)
    if task.data.traced:
        raise ValueError("cross_validate works only outside jit and vmap. There, use fit_many.")
    if scoring == "auc" and meshes.spans_processes(task.data.mesh):
        raise ValueError("AUC ranks all held-out rows, so it works only within one process.")
    grid, weight = make_grid(task, l2, l1), task.data.row_weights()
    labels, counts = (
        np.asarray(next(task.data.chunks()).y),
        read_weights(task.data, weights).has_repeats,
    )
    splits = make_folds(key, folds, labels, weight, bool(counts), groups)
    scores, optima = np.empty((3, len(splits), len(grid.l2))), {}
    with task.working():
        for number, (train, test) in enumerate(splits):
            for done, (point, fit) in enumerate(walk(task, grid, train), 1):
                scores[:2, number, point] = _score(task, fit.params, test)
                if scoring == "auc":
                    scores[2, number, point] = _auc(task, fit.params, test)
                optima[point] = fit.params
                if progress is not None:
                    progress(number * len(grid.l2) + done, scores[0].size)
    merits = scores[SCORES.index(scoring)] * (-1 if scoring == "log_loss" else 1)
    best = _chosen(merits, strongest_first(grid), one_standard_error)
    refit = optimum(task, grid.l2[best], grid.l1[best], Start(optima[best]))
    fit = with_names(proved(task, refit), task.data.names)
    areas = scores[2] if scoring == "auc" else None
    return CrossValidation(*grid, scores[0], scores[1], best, fit, scoring, areas)


def _chosen(merits: Float[np.ndarray, "folds points"], order: np.ndarray, cautious: bool) -> int:
    """The first in `order` that is the best or, if `cautious`, within a standard error of it."""
    merits = merits[~np.isnan(merits).any(axis=1)]
    if len(merits) < 1 + cautious:
        needs = "A standard error needs two folds" if cautious else "AUC needs a fold"
        raise ValueError(f"{needs} with a score, and so with rows of two classes.")
    mean = merits.mean(axis=0)
    margin = merits[:, mean.argmax()].std(ddof=1) / len(merits) ** 0.5 if cautious else 0
    return int(order[np.argmax(mean[order] >= mean.max() - margin)])


def _auc(task: Task, params: Params, weights: np.ndarray) -> float:
    x, y, _, offset = take(next(task.data.chunks()), rows := np.flatnonzero(weights))
    z: Matrix = np.asarray(logits(params, x, offset), float).T
    # The logarithm ranks as the probability does, and is not rounded to a tie.
    ranked, shares = z if len(z) == 1 else log_softmax(z), losses.targets(np.asarray(y), z)
    return defined_mean(np.array([auc(*line, weights[rows]) for line in zip(ranked, shares)]))


def _score(task: Task, params: Params, weights: np.ndarray) -> np.ndarray:
    with task.working():
        rows = task.rows(task.own_precision, weights)
        theta = task.coordinates.theta(params, ABSENT_BIAS).astype(task.own_precision.dtype)
        sums = np.asarray(rows.reduce(_block_scores, theta), np.float64)
    return sums[:2] / sums[2]


def _block_scores(block: Block, theta: Theta) -> Float[Array, "3"]:
    xp, z = namespace(theta), block.logits(theta)
    t = losses.targets(block.y, z)
    hit = xp.take_along_axis(losses.class_shares(t), losses.decision(z)[None], axis=0)[0]
    return xp.stack([held_out_losses(z, t), hit, xp.ones_like(hit)]) @ block.weight
