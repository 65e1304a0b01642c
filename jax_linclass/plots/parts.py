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
    if penalty:
        line = axes.axvline(penalty, color="black", linestyle="--", linewidth=1)
        axes.legend([line], [f"chosen: {penalty:.3g}"], frameon=False)


def varied(l2: Any, l1: Any) -> tuple[str, np.ndarray]:
    """The penalty that changes along a grid, and its value at each point."""
    name, values = ("l1", l1) if np.ptp(np.asarray(l1), axis=0).any() else ("l2", l2)
    return name, np.asarray(values).reshape(len(values), -1).mean(axis=1)
