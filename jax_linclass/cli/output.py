"""Printing and writing, with users' text kept as text and their inputs kept whole."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.cells import cell_len

from jax_linclass.output.atomic import replacing
from jax_linclass.output.text import printable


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


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any work is done, what would overwrite an input or could not be written."""
    for output in filter(None, outputs):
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
