"""Saved runs: reading one, comparing two, and the roofline plot."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jax_linclass.output.text import printable

KEY = ("shape", "precision", "task")
MARKERS = {"grad by hand": "o", "jax.grad": "x", "train step": "+", "fit": "s"}


def load(path: str | os.PathLike) -> dict[str, Any]:
    """A run that was saved as JSON."""
    try:
        run = json.loads(Path(path).read_bytes())
        whole = run["format_version"] == 1 and run["device"] and run["versions"]["jax"]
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

    def by_task(run: dict) -> dict[tuple, dict]:
        return {
            (r["shape"].partition("x")[2], r["precision"], r["task"]): r for r in run["results"]
        }

    def rate(result: dict) -> float:
        return int(result["shape"].partition("x")[0]) / result["median_s"]

    others = by_task(second)
    pairs = [(key, one, others[key]) for key, one in by_task(first).items() if key in others]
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
    intensity = np.geomspace(0.25, 1024, 200)
    for colour, (precision, rate) in enumerate(run["matmul_flops_per_s"].items()):
        roof = np.minimum(intensity * run["bytes_per_s"], rate)
        axes.loglog(intensity, roof / 1e9, color=f"C{colour}", label=precision)
        for r in run["results"]:
            if r["precision"] == precision:
                point = r["flops_per_s"] / r["bytes_per_s"], r["flops_per_s"] / 1e9
                axes.plot(*point, MARKERS[r["task"]], color=f"C{colour}", fillstyle="none")
    for task, marker in MARKERS.items():
        axes.plot([], [], marker, color="black", fillstyle="none", label=task)
    figure.legend(loc="outside right center", frameon=False)
    return figure
