"""Plots of a model: its boundary, its weights and their path."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from scipy import sparse

from jax_linclass.core.model import Params
from jax_linclass.functions.checked import logits, predict
from jax_linclass.inference.summary import Summary
from jax_linclass.inputs import checks
from jax_linclass.inputs.sampling import covering_sample
from jax_linclass.plots.parts import mark, named, panels_of, penalty_axis, plain
from jax_linclass.solver.result import Fit

MOST_POINTS = 2000
MOST_PANELS = 12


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
    x, y, *_ = checks.as_batch(checks.matched(params, x, training=True), y)
    y = np.asarray(y).astype(int)
    rows = np.random.default_rng(0).permutation(covering_sample(y, MOST_POINTS))
    shown = f"{len(rows):,} of " * (len(rows) < len(y)) + f"{len(y):,} {of}"
    x, y = x[rows], y[rows]
    if x.shape[1] == 2:
        points, plane = x.toarray() if sparse.issparse(x) else np.asarray(x), params
        titles = named(feature_names, 2, "x")
    else:
        points, plane, titles = _logit_plane(params, x)
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.06 * (high - low), 1)
    grid = np.meshgrid(*np.linspace(low - margin, high + margin, 400).T)
    regions = np.asarray(predict(plane, np.stack(grid, axis=-1).reshape(-1, 2))).reshape(400, 400)

    figure, (axes,) = panels_of(1, (6.4, 4.6))
    names = named(class_names, max(len(params.b), 2), "class ")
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
    axes.set(xlabel=titles[0], ylabel=titles[1], title=f"Decision boundary, with {plain(shown)}")
    return figure


def path(fits: Fit, feature_names: Sequence | None = None, chosen: float | None = None) -> Figure:
    """Weights against the penalty, from `lc.path`, with a line at any `chosen` penalty.

    Under softmax, it shows each feature's largest weight.
    """
    w = np.asarray(fits.params.w)
    figure, (axes,) = panels_of(1, (7.5, 4.4))
    penalty = penalty_axis(axes, fits.l2, fits.l1)
    order = np.argsort(penalty)
    lines = w[order][:, np.arange(w.shape[1]), np.abs(w).sum(axis=0).argmax(axis=1)]
    ranked = np.argsort(-np.abs(lines).sum(axis=0))
    if len(ranked) > 10:
        axes.plot(penalty[order], lines[:, ranked[10:200]], color="lightgrey", linewidth=0.8)
    drawn = axes.plot(penalty[order], lines[:, ranked[:10]])
    names = [f"x{j}" if feature_names is None else feature_names[j] for j in ranked[:10]]
    figure.legend(drawn, named(names, len(names), ""), loc="outside right center", frameon=False)
    mark(axes, chosen)
    what = "weight" + ", in the class where it is largest" * (w.shape[2] > 1)
    axes.set(ylabel=what, title="Coefficient path")
    return figure


def coefficients(
    values: Any,
    interval: tuple | None = None,
    terms: Sequence | None = None,
    class_names: Sequence | None = None,
    label: str = "log odds",
) -> Figure:
    """A `Summary`'s coefficients but the bias, as points on the lines of their intervals.

    Or any `values` (terms, classes), with their `interval` (low, high).
    """
    if isinstance(table := values, Summary):
        shown = slice(table.terms[0] == "bias" and len(table.terms) > 1, None)
        values, interval = table.coefficient[shown], tuple(end[shown] for end in table.interval)
        terms, label = table.terms[shown], f"{label}, with {100 * table.level:g}% intervals"
        class_names = [f"{name} against {table.reference}" for name in table.classes]
    values = np.asarray(values)
    rows, terms = np.arange(len(values)), named(terms, len(values), "x")
    count = min(values.shape[1], MOST_PANELS)
    across = min(count, 4)
    down = -(-count // across)
    size = 3.5 + 3.2 * across, down * (1.1 + 0.22 * len(terms)) + 0.4
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel()
    for c, (axes, name) in enumerate(zip(panels[:count], named(class_names, values.shape[1], ""))):
        axes.axvline(0, color="grey", linewidth=0.8)
        if interval is not None:
            axes.hlines(rows, interval[0][:, c], interval[1][:, c])
        axes.plot(values[:, c], rows, "o", markersize=4)
        axes.set(title=name, ylim=(len(terms) - 0.5, -0.5))
        axes.set_yticks(rows, terms)
        axes.grid(axis="y", alpha=0.3)
    for axes in panels[count:]:
        axes.remove()
    figure.supxlabel(plain(label), fontsize="medium")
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
    names = named(class_names, max(w.shape[1], 2), "class ")[-w.shape[1] :]
    across = min(count, 5 if count <= 30 else 10)
    down = -(-count // across)
    figure = Figure(figsize=(1.7 * across + 1, 1.8 * down + 0.2), layout="constrained")
    for c in range(count):
        axes = figure.add_subplot(down, across, c + 1, title=names[c], xticks=[], yticks=[])
        image = axes.imshow(w[:, c].reshape(shape), cmap="RdBu_r", vmin=-limit, vmax=limit)
    figure.colorbar(image, ax=figure.axes, label="weight")
    return figure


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
