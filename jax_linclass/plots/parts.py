"""What all plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jax_linclass.output.text import printable


def panels_of(n_panels: int, size: tuple[float, float] | None = None) -> tuple[Figure, list]:
    figure = Figure(figsize=size or (4.6 * n_panels, 3.6), layout="constrained")
    return figure, list(figure.subplots(1, n_panels, squeeze=False)[0])


def named(given: Sequence | None, count: int, prefix: str) -> list[str]:
    """Users' text, kept from being read as mathematics."""
    names = [f"{prefix}{i}" for i in range(count)] if given is None else list(map(str, given))
    if len(names) != count:
        raise ValueError(f"{count} names are needed, not {len(names)}.")
    return [plain(name, 40) for name in names]


def plain(text: str, most: int = 200) -> str:
    return printable(text)[:most].replace("$", r"\$")


def mark(axes: Any, penalty: float | None) -> None:
    if penalty is not None and (penalty or axes.get_xscale() != "log"):
        line = axes.axvline(penalty, color="black", linestyle="--", linewidth=1)
        axes.legend([line], [f"chosen: {penalty:.3g}"], frameon=False)


def penalty_axis(axes: Any, l2: Any, l1: Any) -> np.ndarray:
    """Label the axis with the penalty that changes along a grid, and return its values."""
    grids = {"l2": np.asarray(l2), "l1": np.asarray(l1)}
    name, *others = [n for n in ("l1", "l2") if np.ptp(grids[n], axis=0).any()] or ["l2"]
    penalty = grids[name].reshape(len(grids[name]), -1).mean(axis=1)
    label = (
        "mean " * (grids[name].ndim > 1) + f"{name} penalty" + ", as l2 changes too" * bool(others)
    )
    least = penalty[penalty > 0].min(initial=penalty.max() or 1)
    axes.set_xscale("log") if penalty.all() else axes.set_xscale("symlog", linthresh=least)
    axes.set_xlabel(label)
    return penalty
