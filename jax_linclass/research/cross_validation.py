"""`cross_validate`: choosing a penalty by its score on held-out rows."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int, PRNGKeyArray
from scipy import sparse

from jax_linclass.core.model import Params
from jax_linclass.functions.checked import logits
from jax_linclass.functions.scores import METRICS
from jax_linclass.functions.scoring import scored
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Features, Numbers, take
from jax_linclass.inputs.hints import check_key, public
from jax_linclass.research.folds import Fold, check_classes_are_seen, make_folds, rarest_labels
from jax_linclass.research.grids import Grid, make_grid, n_points, strongest_first
from jax_linclass.research.multilabel import Labels, open_labels
from jax_linclass.research.path import label_paths, walk
from jax_linclass.rows.weights import read_weights
from jax_linclass.runtime import meshes
from jax_linclass.runtime.trees import item, stacked
from jax_linclass.solver.many import Progress
from jax_linclass.solver.optimum import optimum, proved
from jax_linclass.solver.result import Fit, with_names
from jax_linclass.solver.solve import Start
from jax_linclass.solver.task import DEFAULT_MAX_ITER, Options, Task, open_task


class CrossValidation(NamedTuple):
    """Held-out scores over a grid. With many labels, the scores end in an axis of labels, and
    `best` and `fit` have one entry for each.

    Attributes:
        l2, l1: (points,), the grid.
        log_loss, accuracy: (folds, points), weighted like the rows.
        best: the point that was chosen.
        fit: the `Fit` at that point, on all rows unless `refit` was False. `fit.l2` and `fit.l1`
            are the best penalties.
        scoring: the name of the score that chose it.
        auc: (folds, points), if that is the score. NaN for a fold that holds one class.
    """

    l2: Float[np.ndarray, " points"]
    l1: Float[np.ndarray, " points"]
    log_loss: Float[np.ndarray, "folds points *labels"]
    accuracy: Float[np.ndarray, "folds points *labels"]
    best: int | Int[np.ndarray, " labels"]
    fit: Fit
    scoring: str = "log_loss"
    auc: Float[np.ndarray, "folds points *labels"] | None = None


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
    refit: bool = True,
    multilabel: bool = False,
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
        refit: whether to fit all rows at the best point, the held-out ones too. If not, `fit` is
            that of the one split's training rows or, with several, has a leading axis of folds.
        multilabel: whether y is a label matrix (n, L). Each label gets its own penalty.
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
    if scoring not in METRICS:
        raise ValueError(f"scoring must be one of {METRICS}, not {scoring!r}.")
    batch, options = Batch(x, y, sample_weight, offset), Options(bias, tol, max_iter, mesh, jit)
    n_fits = n_points(l2, l1) * (folds if isinstance(folds, int) else 5)
    opening = batch, n_classes, options, (key, l2, l1), n_fits
    labels = open_labels(*opening) if multilabel else None
    task = open_task(*opening, resident=True) if labels is None else labels.task
    if task.data.traced:
        raise ValueError("cross_validate works only outside jit and vmap. There, use fit_many.")
    if scoring == "auc" and meshes.spans_processes(task.data.mesh):
        raise ValueError("AUC ranks all held-out rows, so it works only within one process.")
    grid, splits = (
        make_grid(task, l2, l1, labels),
        _splits(key, task, labels, folds, weights, groups),
    )

    metrics, per_fold = METRICS[: 2 + (scoring == "auc")], len(grid.l2)
    scores = []
    kept: list[dict[int, Fit]] = []  # of every fold, or of the last as a start for the refit
    with task.working():
        for number, (train, test) in enumerate(splits):
            score, fits, own = _scorer(task, labels, test, metrics), {}, {}
            points = (
                walk(task, grid, train)
                if labels is None
                else enumerate(_each(label_paths(labels, grid, train)))
            )
            for point, fit in points:
                fits[point], own[point] = fit, score(fit.params)
                if progress is not None:
                    progress(number * per_fold + len(fits), len(splits) * per_fold)
            scores.append([own[point] for point in range(per_fold)])
            kept = [fits] if refit else [*kept, fits]
    by_metric = dict(zip(metrics, np.moveaxis(np.array(scores), 2, 0)))

    merits, order = by_metric[scoring] * (-1 if scoring == "log_loss" else 1), strongest_first(grid)
    best: int | np.ndarray
    if labels is None:
        best = _chosen(merits, order, one_standard_error)
        chosen = [fits[best] for fits in kept]
        if refit:
            outcome = optimum(task, grid.l2[best], grid.l1[best], Start(chosen[0].params))
            chosen = [proved(task, outcome)]
    else:
        best = _chosen_for_each(merits, order, one_standard_error)
        chosen = [stacked(item(fits[p], i) for i, p in enumerate(best)) for fits in kept]
        chosen = [_refitted(labels, grid, best)] if refit else chosen
    fit = with_names(stacked(chosen) if chosen[1:] else chosen[0], task.data.names)
    figures = by_metric["log_loss"], by_metric["accuracy"]
    return CrossValidation(*grid, *figures, best, fit, scoring, by_metric.get("auc"))


def _splits(
    key: PRNGKeyArray,
    task: Task,
    labels: Labels | None,
    folds: Numbers | Iterable,
    weights: str | None,
    groups: Numbers | None,
) -> list[Fold]:
    weight, reading = task.data.row_weights(), read_weights(task.data, weights)
    if labels is None:
        y = np.asarray(next(task.data.chunks()).y)
        splits = make_folds(key, folds, y, weight, bool(reading.has_repeats), groups)
        check_classes_are_seen(splits, y)
        return splits
    values = labels.matrix.data if sparse.issparse(labels.matrix) else labels.matrix
    counts = reading._replace(proportions=((values > 0) & (values < 1)).any()).has_repeats
    return make_folds(key, folds, rarest_labels(labels.matrix), weight, bool(counts), groups)


def _each(fits: Fit) -> list[Fit]:
    return [item(fits, place) for place in range(len(fits.status))]


def _scorer(
    task: Task, labels: Labels | None, weights: np.ndarray, metrics: tuple[str, ...]
) -> Callable[[Params], np.ndarray]:
    """A function from parameters to their scores, (metrics, *labels), on the rows with weight."""
    x, y, _, offset = take(next(task.data.chunks()), rows := np.flatnonzero(weights))
    y, weights = y if labels is None else checks.as_numbers("y", labels.matrix[rows]), weights[rows]
    total = weights.sum() if labels is None else weights @ (y == y)

    def score(params: Params) -> np.ndarray:
        z = np.asarray(logits(params, x, offset), float)
        means = np.array([scored(metric, z, y, weights, labels is not None) for metric in metrics])
        if not meshes.spans_processes(task.data.mesh):
            return means
        sums, totals = (meshes.gather(task.data.mesh, a) for a in (means * total, total))
        return sums.sum(axis=0) / totals.sum(axis=0)

    return score


def _chosen(merits: Float[np.ndarray, "folds points"], order: np.ndarray, cautious: bool) -> int:
    """The first in `order` that is the best or, if `cautious`, within a standard error of it."""
    merits = merits[~np.isnan(merits).any(axis=1)]
    if len(merits) < 1 + cautious:
        needs = "A standard error needs two folds" if cautious else "AUC needs a fold"
        raise ValueError(f"{needs} with a score, and so with rows of two classes.")
    mean = merits.mean(axis=0)
    margin = merits[:, mean.argmax()].std(ddof=1) / len(merits) ** 0.5 if cautious else 0
    return int(order[np.argmax(mean[order] >= mean.max() - margin)])


def _chosen_for_each(
    merits: Float[np.ndarray, "folds points labels"], order: np.ndarray, cautious: bool
) -> np.ndarray:
    """A label that is too rare to be scored spoils no other, and gets the strongest penalty."""
    enough = (~np.isnan(merits).any(axis=1)).sum(axis=0) >= min(1 + cautious, len(merits))
    each = zip(np.moveaxis(merits, -1, 0), enough)
    return np.array([_chosen(own, order, cautious) if ok else order[0] for own, ok in each])


def _refitted(labels: Labels, grid: Grid, best: np.ndarray) -> Fit:
    """Labels with the same penalty share their passes."""
    parts = [
        labels.paths([(grid.l2[point], grid.l1[point])], columns=np.flatnonzero(best == point))
        for point in np.unique(best)
    ]
    fits = jax.tree.map(lambda *fields: np.concatenate(fields, axis=1)[0], *parts)
    return item(fits, np.argsort(np.argsort(best, kind="stable")))
