"""Plots of gradient descent: runs against epochs, and trajectories on the loss surface."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jax_linclass.core import losses
from jax_linclass.core.model import Params
from jax_linclass.functions.checked import logits
from jax_linclass.inputs import checks
from jax_linclass.inputs.sampling import covering_sample, restored
from jax_linclass.plots.parts import named, panels_of
from jax_linclass.training.history import History

Rate = Callable | float
GRID, MOST_LOGITS = 41, 30_000


def history(
    run: History | Mapping[str, History],
    schedule: Rate | Mapping[str, Rate] | None = None,
    optimum: float | None = None,
) -> Figure:
    """The loss of each epoch, any validation loss and, given the schedule or the rate, the rate.

    Several runs come as a dictionary by name, and so may their schedules. Runs along leading axes,
    as from vmap, share their name's colour. Given `optimum`, it shows the loss less that.
    """
    runs, optimum = _by_name(run), getattr(optimum, "objective", optimum)
    if not all(isinstance(one, History) for one in runs.values()):
        raise ValueError(
            "Pass the History of `state, history = train(...)`, or a dictionary of them."
        )
    if hasattr(schedule, "update") and hasattr(schedule, "init"):
        raise ValueError("Pass the schedule or the rate itself: an optimiser does not show it.")
    validated = any(one.validation_loss is not None for one in runs.values())
    figure, panels = panels_of(1 + validated + (schedule is not None))
    marks = []
    for number, (name, one) in enumerate(runs.items()):
        curves = [np.asarray(one.loss) - (optimum or 0), *[one.validation_loss] * validated]
        epochs, steps = np.arange(1, curves[0].shape[-1] + 1), np.asarray(one.step)
        style = {"color": f"C{number}"} if name or curves[0].ndim == 1 else {}
        for axes, curve in zip(panels, curves):
            if curve is not None:
                lines = np.reshape(curve, (-1, len(epochs))).T
                drawn = axes.plot(epochs, lines, marker="." if lines.size < 60 else None, **style)
        marks.append(drawn[0])
        rate = schedule.get(name) if isinstance(schedule, Mapping) else schedule
        if rate is not None:
            steps = steps.reshape(-1, len(epochs)).max(axis=0)
            first = 2 * steps[0] - steps[1] if len(steps) > 1 else 0
            shown = np.linspace(first, steps[-1], 200).astype(int)
            rates = [rate(step) if callable(rate) else rate for step in shown.tolist()]
            panels[-1].plot(shown, rates, color=f"C{number}")
    for axes, title in zip(panels, ["Training loss", *["Validation loss"] * validated]):
        axes.set(xlabel="epoch", ylabel="loss", title=title)
        axes.xaxis.get_major_locator().set_params(integer=True)
    if optimum is not None:
        panels[0].set(yscale="log", ylabel="loss - optimum")
    if schedule is not None:
        panels[-1].set(xlabel="step", title="Learning rate", ylim=(0, None))
    if any(runs):
        panels[0].legend(marks, named([*runs], len(runs), ""), frameon=False)
    return figure


def trajectory(
    trail: Params | Mapping[str, Params],
    x: Any,
    y: Any,
    l2: float = 0.0,
    optimum: Params | None = None,
) -> Figure:
    """Parameters with a leading axis, as `monitor=lambda p: p` gives, on the objective's surface.

    If more than two parameters move, the plane is the one in which they move most. It passes
    through `optimum`, or else the last point. Past 30,000 logits, the surface is from a sample.
    """
    x, y, *_ = checks.as_batch(x, y)
    trails = _by_name(trail)
    if not all(isinstance(p, Params) and np.ndim(p.w) == 3 for p in trails.values()):
        raise ValueError("Train with monitor=lambda params: params, and pass history.monitored.")
    for params in trails.values():
        checks.check_labels(y, max(checks.as_params(params, x.shape[1], True).b.shape[1], 2))
    paths = {name: _flat(params) for name, params in trails.items()}
    points = np.concatenate([*paths.values()])
    points = points[np.isfinite(points).all(axis=1)]
    origin = points[-1] if optimum is None else _flat(checks.as_params(optimum, x.shape[1]))
    moving, (d, k) = np.flatnonzero(np.ptp(points, axis=0)), next(iter(trails.values())).w.shape[1:]
    if len(origin) == 2 or len(moving) == 2:
        moving = np.arange(2) if len(origin) == 2 else moving
        directions, shift = 1.0 * (np.arange(len(origin)) == moving[:, None]), origin[moving]
        titles = [f"w[{j // k}, {j % k}]" if j < d * k else f"b[{j - d * k}]" for j in moving]
    else:
        directions = np.linalg.svd(np.r_[points - origin, [0 * origin]], full_matrices=False)[2][:2]
        shift, titles = np.zeros(2), ["first direction of travel", "second direction of travel"]
    paths = {name: (path - origin) @ directions.T + shift for name, path in paths.items()}
    shown = np.r_[(points - origin) @ directions.T + shift, [shift]]
    margin = 0.15 * np.maximum(np.ptp(shown, axis=0), 0.3 * np.ptp(shown, axis=0).max() or 1)
    grid = np.stack(
        np.meshgrid(*np.linspace(shown.min(0) - margin, shown.max(0) + margin, GRID).T), -1
    )
    heights = _objectives(grid - shift, np.r_[[origin], directions], x, np.asarray(y), l2, k)

    figure, (axes,) = panels_of(1, (6.4, 4.8))
    levels = np.unique(np.quantile(heights, np.linspace(0, 1, 16) ** 2))
    shades = axes.contourf(*grid.transpose(2, 0, 1), heights, levels, cmap="Greys", alpha=0.5)
    axes.contour(shades, colors="grey", linewidths=0.5)
    figure.colorbar(shades, label="objective", format="%.5g")
    marks = [
        axes.plot(*path.T, ".-", markevery=max(len(path) // 50, 1))[0] for path in paths.values()
    ]
    names = named([name or "descent" for name in paths], len(paths), "")
    if optimum is not None:
        marks, names = [*marks, *axes.plot(*shift, "k*", markersize=11)], [*names, "optimum"]
    axes.legend(marks, names)
    axes.set(xlabel=titles[0], ylabel=titles[1], title="Descent on the loss surface")
    return figure


def _by_name(runs: Any) -> dict:
    return dict(runs) if isinstance(runs, Mapping) else {"": runs}


def _flat(params: Params) -> np.ndarray:
    w, b = (np.asarray(part, float) for part in params)
    return np.concatenate([w.reshape(*b.shape[:-1], -1), b], axis=-1)


def _objectives(
    grid: np.ndarray, plane: np.ndarray, x: Any, y: Any, l2: float, k: int
) -> np.ndarray:
    """At `plane[0] + grid @ plane[1:]`. Logits are linear, so three products give them all."""
    classes = y.argmax(axis=1) if y.ndim == 2 else np.round(y * 1.0).astype(int)
    rows = covering_sample(classes, MOST_LOGITS // k)
    weight = restored(classes[rows], np.ones(len(rows)), np.bincount(classes) / len(y))
    w: Any = plane[:, :-k].reshape(3, -1, k)
    z = np.asarray(logits(Params(w, plane[:, -k:]), x[rows])).swapaxes(1, 2)  # type: ignore[arg-type]
    t = losses.targets(y[rows], z[0])

    def height(place: np.ndarray) -> float:
        here, weights = (part[0] + place[0] * part[1] + place[1] * part[2] for part in (z, w))
        return losses.cross_entropy(here, t) @ weight + np.sum(l2 * weights.T**2) / 2

    return np.apply_along_axis(height, -1, grid)
