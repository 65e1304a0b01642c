"""Saved runs: reading one, comparing two, and the roofline plot."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jax_linclass.output.text import printable

KEY = ("shape", "precision", "task")
# By how the task's name starts.
MARKERS = {
    "grad by hand": "o",
    "jax.grad": "x",
    "train step": "+",
    "verified": "1",
    "epoch": "^",
    "sweep": "v",
    "fit on the device": "D",
    "fit on": "d",
    "fit": "s",
    "jit of fit": "p",
    "vmap": "h",
    "probe": "*",
}


def load(path: str | os.PathLike) -> dict[str, Any]:
    """A run that was saved as JSON."""
    try:
        run = json.loads(Path(path).read_bytes())
        whole = run["format_version"] in (1, 2) and run["device"] and run["versions"]["jax"]
        whole = whole and all(
            r["median_s"] > 0 and {*KEY, "error"} <= set(r) for r in run["results"]
        )
    except (ValueError, LookupError, TypeError):
        whole = False
    if not whole:
        raise ValueError(
            f"{path} is not a whole run from this version of `jax-linclass bench --json`."
        )
    return run


def compare(first: dict, second: dict) -> list[dict[str, Any]]:
    """One line for each task that both runs hold. A `speed_up` above 1 favours the second.

    Rates are compared, since an accelerator is given more rows.
    """

    def tasks(run: dict, rows: bool) -> dict[tuple, dict]:
        return {
            (r["shape"].partition("x")[2], r["precision"], r["task"], rows and r["shape"]): r
            for r in run["results"]
        }

    def rate(result: dict) -> float:
        """Version 1 counted a fit's rows once for each pass, so its own figure is not used."""
        return int(result["shape"].partition("x")[0]) / result["median_s"]

    same, similar = tasks(second, True), tasks(second, False)
    matched = (
        (key, one, same.get(key) or similar.get((*key[:3], False)))
        for key, one in tasks(first, True).items()
    )
    pairs = [(key, one, other) for key, one, other in matched if other]
    if not pairs:
        raise ValueError("The two runs have no task in common.")
    return [
        {
            **dict(zip(KEY, key)),
            "first_rows_per_s": rate(one),
            "second_rows_per_s": rate(other),
            "speed_up": rate(other) / rate(one),
            "first_error": one["error"],
            "second_error": other["error"],
        }
        for key, one, other in pairs
    ]


def roofline(run: dict) -> Any:
    """A figure of each task's rate under the roof that memory and arithmetic set."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.add_subplot(xlabel="FLOP per byte of x", ylabel="GFLOP/s")
    axes.set_title(printable(run["device"]), parse_math=False)
    intensity, kinds = np.geomspace(0.25, 4096, 200), set()
    shapes: dict[float, set[str]] = {}
    for colour, (precision, rate) in enumerate(run["matmul_flops_per_s"].items()):
        roof = np.minimum(intensity * run["bytes_per_s"], rate)
        axes.loglog(intensity, roof / 1e9, color=f"C{colour}", label=precision)
        for r in (r for r in run["results"] if r["precision"] == precision):
            kind = next(name for name in MARKERS if r["task"].startswith(name))
            place, height = round(r["flops_per_s"] / r["bytes_per_s"], 3), r["flops_per_s"] / 1e9
            axes.plot(place, height, MARKERS[kind], color=f"C{colour}", fillstyle="none")
            kinds.add(kind)
            shapes.setdefault(place, set()).add(r["shape"])
    for place, names in shapes.items():
        style: dict = {
            "rotation": 90,
            "fontsize": 7,
            "color": "grey",
            "ha": "right",
            "va": "bottom",
        }
        axes.axvline(place, color="lightgrey", linewidth=0.5, zorder=0)
        axes.text(
            place, 0.01, ", ".join(sorted(names)), transform=axes.get_xaxis_transform(), **style
        )
    axes.set_ylim(axes.get_ylim()[0] / 5, None)  # room for the names
    for kind in (kind for kind in MARKERS if kind in kinds):
        label = {"fit on": "fit on a mesh", "vmap": "vmap of fits"}.get(kind, kind)
        axes.plot([], [], MARKERS[kind], color="black", fillstyle="none", label=label)
    figure.legend(loc="outside right center", frameon=False)
    return figure
