"""Printing and writing, with users' text kept as text and their inputs kept whole."""

import json
import math
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.cells import cell_len

from jax_linclass.output.atomic import replacing
from jax_linclass.output.text import printable

if TYPE_CHECKING:
    from jax_linclass.files import Evaluation


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_table(titles: Sequence[str], rows: Iterable[Sequence[Any]], left: int = 1) -> None:
    """Whole cells, never wrapped or cut. The first `left` columns are aligned left."""
    lines = [[printable(_cell(value)) for value in row] for row in [titles, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths)]
        cells = [c + gap if i < left else gap + c for i, (c, gap) in enumerate(zip(line, gaps))]
        print("  ".join(cells).rstrip())


def print_json(report: Any) -> None:
    print(json.dumps(_plain(report), indent=2))


def scores(found: "Evaluation") -> dict[str, Any]:
    from jax_linclass.functions.scores import defined_mean

    figures = found.per_class()
    by_class = {name: {k: v[c] for k, v in figures.items()} for c, name in enumerate(found.classes)}
    overall = {"rows": found.n_rows, "accuracy": found.accuracy, "log_loss": found.log_loss}
    return overall | {"auc": defined_mean(figures["auc"]), "per_class": by_class}


def print_classes(per_class: dict[str, dict], most: int) -> None:
    """Of too many, those with the least recall."""
    names = [*per_class]
    if len(names) > most:
        say(f"The {most} classes of least recall; --json has all {len(names):,}.")
        names = sorted(names, key=lambda name: np.nan_to_num(per_class[name]["recall"], nan=2))[
            :most
        ]
    print_table(["class", *per_class[names[0]]], [(n, *per_class[n].values()) for n in names])


def plot_scores(found: "Evaluation", rows: str, paths: dict[str, Path]) -> None:
    from jax_linclass import plots

    save_plot(plots.confusion(found.confusion, found.classes, rows), paths["confusion"])
    curve = plots.calibration(found.probabilities, found.y, 10, found.classes, found.weight, rows)
    save_plot(curve, paths["calibration"])


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any work is done, what would overwrite an input or could not be written."""
    seen: set[str] = set()
    for output in filter(None, outputs):
        if (place := os.path.normcase(output.resolve())) in seen:
            raise ValueError(f"Two outputs would both be written to {output}. Rename one.")
        seen.add(place)
        if any(
            path.is_dir() and output.resolve().is_relative_to(path.resolve()) for path in inputs
        ):
            raise ValueError(f"{output} would be written among the input's parts. Choose another.")
        if output.is_dir():
            raise ValueError(f"{output} is a folder. Name a file.")
        if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
            raise ValueError(f"Writing {output} would overwrite an input. Choose another name.")
        if not output.resolve().parent.is_dir():
            raise ValueError(f"Cannot write {output}: its folder does not exist.")


def plot_paths(folder: Path | None, *names: str) -> dict[str, Path]:
    if folder is None:
        return {}
    folder.mkdir(parents=True, exist_ok=True)
    return {name: folder / f"{name}.png" for name in names}


def save_plot(figure: Any, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png", dpi=120)
    note(f"Wrote {path}")


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "-" if math.isnan(value) else f"{value:.4g}"
    return "-" if value is None else str(value)


def _plain(value: Any) -> Any:
    """JSON has no NaN, so it becomes null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
