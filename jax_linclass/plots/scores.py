"""Plots of how well a model predicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jax_linclass.plots.parts import mark, named, panels_of, penalty_axis, plain
from jax_linclass.research.cross_validation import CrossValidation

MOST_NAMES = 30


def confusion(counts: Any, class_names: Sequence | None = None, of: str = "rows") -> Figure:
    """A matrix (K, K) of true classes down and predicted classes across, shaded by row share."""
    counts = np.asarray(counts)
    n_classes = len(counts)
    side = min(3.5 + 0.25 * n_classes, 10)
    figure, (axes,) = panels_of(1, (side, side))
    shares = counts / np.where(counts.any(axis=1), counts.sum(axis=1), 1)[:, None]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if n_classes <= MOST_NAMES:
        names = named(class_names, n_classes, "")
        axes.set_xticks(
            range(n_classes), names, rotation=90 if max(map(len, names)) * n_classes > 40 else 0
        )
        axes.set_yticks(range(n_classes), names)
        for row, column in zip(*np.nonzero(counts)):
            colour = "white" if shares[row, column] > 0.5 else "black"
            style = {"color": colour, "fontsize": 10 if n_classes < 8 else 7}
            axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", **style)
    axes.set(
        xlabel="predicted class",
        ylabel="true class",
        title=f"Confusion on {counts.sum():,.0f} {plain(of)}",
    )
    return figure


def calibration(
    probabilities: Any,
    y: Any,
    bins: int = 10,
    class_names: Sequence | None = None,
    weight: Any = None,
    of: str = "rows",
) -> Figure:
    """How often rows are of class 1, or of the likeliest class, against its stated probability.

    From `probabilities` (n, K) and classes `y` (n,), in bins of equal count.
    """
    p, y = np.asarray(probabilities), np.asarray(y)
    binary = p.shape[1] == 2
    stated, true = (p[:, 1], y == 1) if binary else (p.max(axis=1), y == p.argmax(axis=1))
    groups = np.array_split(np.argsort(stated), min(bins, len(y)))
    figure, (axes,) = panels_of(1, (4.6, 4.6))
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfect")
    weight = np.ones(len(y)) if weight is None else np.asarray(weight)
    means = (
        [np.average(values[g], weights=weight[g]) for g in groups] for values in (stated, true)
    )
    axes.plot(*means, "o-", label="model")
    what = named(class_names, 2, "class ")[1] if binary else "the likeliest class"
    axes.set(xlabel=f"stated probability of {what}", ylabel="observed share")
    axes.set_title(f"Calibration on {weight.sum():,.0f} {plain(of)}")
    axes.legend(frameon=False)
    return figure


def cross_validation(scores: CrossValidation) -> Figure:
    """The score that chose the penalty, with its standard error over the folds."""
    if not isinstance(scores, CrossValidation):
        raise ValueError("Pass what cross_validate returns. For a path use plots.path.")
    if np.ndim(scores.best):
        raise ValueError("These scores are of many labels. Plot scores.log_loss.mean(axis=0).")
    figure, (axes,) = panels_of(1, (5.6, 3.8))
    penalty, folds = penalty_axis(axes, scores.l2, scores.l1), getattr(scores, scores.scoring)
    folds, order = folds[~np.isnan(folds).any(axis=1)], np.argsort(penalty)
    error = folds.std(axis=0, ddof=len(folds) > 1) / len(folds) ** 0.5
    joined = "o-" if len(set(penalty)) == len(penalty) else "o"
    axes.errorbar(penalty[order], folds.mean(axis=0)[order], error[order], fmt=joined, markersize=4)
    mark(axes, penalty[scores.best])
    what = {"auc": "AUC"}.get(scores.scoring, scores.scoring.replace("_", " "))
    axes.set(ylabel=f"held-out {what}")
    axes.set_title("Mean over the folds, with its standard error")
    return figure
