"""Plots. Each returns a matplotlib `Figure`, to save with `savefig` or show in a notebook."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from scipy import sparse

from jax_linclass.core.model import Params
from jax_linclass.functions.checked import logits, predict
from jax_linclass.inputs import checks
from jax_linclass.inputs.sampling import covering_sample
from jax_linclass.output.text import printable
from jax_linclass.solver.result import Fit
from jax_linclass.training.history import History

MOST_POINTS = 2000
MOST_NAMES = 30
MOST_PANELS = 12


def history(run: History, schedule: Callable | float | None = None) -> Figure:
    """The loss of each epoch and, given the optax schedule or the rate, the learning rate."""
    figure, panels = _figure(2 - (schedule is None))
    epochs, steps = np.arange(1, len(run.loss) + 1), np.asarray(run.step)
    panels[0].plot(epochs, run.loss, marker="." if len(epochs) < 60 else None)
    panels[0].set(xlabel="epoch", ylabel="loss", title="Training loss")
    panels[0].xaxis.get_major_locator().set_params(integer=True)
    if schedule is not None:
        first = 2 * steps[0] - steps[1] if len(steps) > 1 else 0
        shown = np.linspace(first, steps[-1], 200).astype(int)
        rates = schedule(shown) if callable(schedule) else schedule
        panels[1].plot(shown, np.broadcast_to(rates, shown.shape), color="C1")
        panels[1].set(xlabel="step", title="Learning rate", ylim=(0, None))
    return figure


def boundary(
    params: Params,
    x: Any,
    y: Any,
    class_names: Sequence | None = None,
    feature_names: Sequence | None = None,
    of: str = "rows",
) -> Figure:
    """Rows x (n, d) with classes y (n,), over the regions in which each class is predicted.

    With more than two features, the plane is the one in which the logits vary most. It shows every
    decision exactly for up to three classes. `of` says in the title which rows these are.
    """
    x, y, *_ = checks.as_batch(x, y)
    y = np.asarray(y).astype(int)
    rows = np.random.default_rng(0).permutation(covering_sample(y, MOST_POINTS))
    shown = f"{len(rows):,} of " * (len(rows) < len(y)) + f"{len(y):,} {of}"
    x, y = x[rows], y[rows]
    if x.shape[1] == 2:
        points, plane = x.toarray() if sparse.issparse(x) else np.asarray(x), params
        titles = _names(feature_names, 2, "x")
    else:
        points, plane, titles = _logit_plane(params, x)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.06 * (high - low), 1)
    grid = np.meshgrid(*np.linspace(low - margin, high + margin, 400).T)
    regions = np.asarray(predict(plane, np.stack(grid, axis=-1).reshape(-1, 2))).reshape(400, 400)

    figure, (axes,) = _figure(1, (6.4, 4.6))
    names = _names(class_names, max(len(params.b), 2), "class ")
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    colours = [palette(c % palette.N) for c in range(len(names))]
    extent = (grid[0].min(), grid[0].max(), grid[1].min(), grid[1].max())
    axes.imshow(
        regions,
        ListedColormap(colours),
        extent=extent,
        origin="lower",
        aspect="auto",
        alpha=0.2,
        vmin=-0.5,
        vmax=len(names) - 0.5,
        interpolation="nearest",
    )
    axes.scatter(*points.T, color=np.array(colours)[y], s=12, linewidths=0)
    if len(names) <= 20:
        marks = [axes.scatter([], [], color=colour) for colour in colours]
        figure.legend(marks, names, loc="outside right center", frameon=False)
    axes.set(xlabel=titles[0], ylabel=titles[1], title=f"Decision boundary, with {_text(shown)}")
    return figure


def confusion(counts: Any, class_names: Sequence | None = None, of: str = "rows") -> Figure:
    """A matrix (K, K) of true classes down and predicted classes across, shaded by row share."""
    counts = np.asarray(counts)
    n_classes = len(counts)
    side = min(3.5 + 0.25 * n_classes, 10)
    figure, (axes,) = _figure(1, (side, side))
    shares = counts / np.where(counts.any(axis=1), counts.sum(axis=1), 1)[:, None]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if n_classes <= MOST_NAMES:
        names = _names(class_names, n_classes, "")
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
        title=f"Confusion on {counts.sum():,.0f} {_text(of)}",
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
    figure, (axes,) = _figure(1, (4.6, 4.6))
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfect")
    weight = np.ones(len(y)) if weight is None else np.asarray(weight)
    means = (
        [np.average(values[g], weights=weight[g]) for g in groups] for values in (stated, true)
    )
    axes.plot(*means, "o-", label="model")
    what = _names(class_names, 2, "class ")[1] if binary else "the likeliest class"
    axes.set(xlabel=f"stated probability of {what}", ylabel="observed share")
    axes.set_title(f"Calibration on {weight.sum():,.0f} {_text(of)}")
    axes.legend(frameon=False)
    return figure


def path(fits: Fit, feature_names: Sequence | None = None, chosen: float | None = None) -> Figure:
    """Weights against the penalty, from `lc.path`, with a line at any `chosen` penalty.

    Under softmax, it shows each feature's largest weight.
    """
    w = np.asarray(fits.params.w)
    name = "l1" if np.ptp(np.asarray(fits.l1), axis=0).any() else "l2"
    penalty = np.asarray(getattr(fits, name)).reshape(len(w), -1).mean(axis=1)
    order = np.argsort(penalty)
    lines = w[order][:, np.arange(w.shape[1]), np.abs(w).sum(axis=0).argmax(axis=1)]
    ranked = np.argsort(-np.abs(lines).sum(axis=0))
    figure, (axes,) = _figure(1, (7.5, 4.4))
    if len(ranked) > 10:
        axes.semilogx(penalty[order], lines[:, ranked[10:200]], color="lightgrey", linewidth=0.8)
    drawn = axes.semilogx(penalty[order], lines[:, ranked[:10]])
    names = [f"x{j}" if feature_names is None else feature_names[j] for j in ranked[:10]]
    figure.legend(drawn, _names(names, len(names), ""), loc="outside right center", frameon=False)
    _mark(axes, chosen)
    what = "weight" + ", in the class where it is largest" * (w.shape[2] > 1)
    axes.set(xlabel=f"{name} penalty", ylabel=what, title="Coefficient path")
    return figure


def coefficients(
    values: Any,
    interval: tuple | None,
    terms: Sequence,
    class_names: Sequence,
    label: str = "log odds",
) -> Figure:
    """`values` (terms, classes) as points, each on the line of its `interval` (low, high)."""
    values, rows = np.asarray(values), np.arange(len(terms))
    count = min(values.shape[1], MOST_PANELS)
    across = min(count, 4)
    down = -(-count // across)
    size = 3.5 + 3.2 * across, down * (1.1 + 0.22 * len(terms)) + 0.4
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel()
    for c, (axes, name) in enumerate(zip(panels[:count], _names(class_names, values.shape[1], ""))):
        axes.axvline(0, color="grey", linewidth=0.8)
        if interval is not None:
            axes.hlines(rows, interval[0][:, c], interval[1][:, c])
        axes.plot(values[:, c], rows, "o", markersize=4)
        axes.set(title=name, ylim=(len(terms) - 0.5, -0.5))
        axes.set_yticks(rows, _names(terms, len(terms), ""))
        axes.grid(axis="y", alpha=0.3)
    for axes in panels[count:]:
        axes.remove()
    figure.supxlabel(_text(label), fontsize="medium")
    return figure


def weights(
    w: Any, shape: Sequence[int] | None = None, class_names: Sequence | None = None
) -> Figure:
    """Each column of `w` (d, k) as an image of `shape`, a square by default. Red is positive."""
    w = np.asarray(w)
    shape = shape or (math.isqrt(len(w)),) * 2
    if len(shape) != 2 or math.prod(shape) != len(w):
        raise ValueError(f"{len(w)} weights do not make an image of shape {tuple(shape)}.")
    count, limit = min(w.shape[1], 100), np.quantile(np.abs(w), 0.995) or 1
    names = _names(class_names, max(w.shape[1], 2), "class ")[-w.shape[1] :]
    across = min(count, 5 if count <= 30 else 10)
    down = -(-count // across)
    figure = Figure(figsize=(1.7 * across + 1, 1.8 * down + 0.2), layout="constrained")
    for c in range(count):
        axes = figure.add_subplot(down, across, c + 1, title=names[c], xticks=[], yticks=[])
        image = axes.imshow(w[:, c].reshape(shape), cmap="RdBu_r", vmin=-limit, vmax=limit)
    figure.colorbar(image, ax=figure.axes, label="weight")
    return figure


def _figure(n_panels: int, size: tuple[float, float] | None = None) -> tuple[Figure, list]:
    figure = Figure(figsize=size or (4.6 * n_panels, 3.6), layout="constrained")
    return figure, list(figure.subplots(1, n_panels, squeeze=False)[0])


def _names(given: Sequence | None, count: int, prefix: str) -> list[str]:
    """Users' text, kept from being read as mathematics."""
    names = [f"{prefix}{i}" for i in range(count)] if given is None else list(map(str, given))
    if len(names) != count:
        raise ValueError(f"{count} names are needed, not {len(names)}.")
    return [_text(name, 40) for name in names]


def _text(text: str, most: int = 200) -> str:
    return printable(text)[:most].replace("$", r"\$")


def _mark(axes: Any, penalty: float | None) -> None:
    if penalty:
        line = axes.axvline(penalty, color="black", linestyle="--", linewidth=1)
        axes.legend([line], [f"chosen: {penalty:.3g}"], frameon=False)


def _logit_plane(params: Params, x: Any) -> tuple[np.ndarray, Params, list[str]]:
    z = np.asarray(logits(params, x), np.float64)
    if z.shape[1] == 1:  # the second axis only spreads the points out
        spread = np.random.default_rng(0).random(len(z))
        plane: Any = np.eye(2, 1), np.zeros(1)
        return np.c_[z, spread], Params(*plane), ["logit", "random spread"]
    varying = z - z.mean(axis=0)
    varying -= varying.mean(axis=1, keepdims=True)
    directions = np.linalg.svd(varying, full_matrices=False)[2][:2]
    titles = ["first direction of the logits", "second direction of the logits"]
    plane = directions, z.mean(axis=0)
    return varying @ directions.T, Params(*plane), titles
