"""NPZ and LIBSVM files as tables."""

import bz2
import codecs
import gzip
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from jax_linclass.tables.table import Table, check_width

LIBSVM_LINE = re.compile(rb"\s*[-+.\deE]+(\s+(qid|\d+):[^\s:,;]*)*\s*")


@dataclass
class ArrayTable(Table):
    columns: list[Any]  # vectors, or one sparse matrix

    def plain_columns(self) -> list[bool]:
        return [self.holds_numbers(column) for column in range(len(self.columns))]

    def holds_numbers(self, column: int) -> bool:
        return self.columns[column].dtype.kind in "biuf"

    def common_values(self, column: int) -> list[tuple[str, int]]:
        return Counter(self.read([(column, False)], 0, self.n_rows)[0]).most_common()

    def read(self, columns: list[tuple[int, bool]], start: int, stop: int) -> list[Any]:
        return [_converted(self.columns[i][start:stop], plain) for i, plain in columns]


class LibsvmTable(ArrayTable):
    """The labels, and one matrix of all the features."""


def _converted(values: Any, plain: bool) -> Any:
    if plain:
        return values.astype(np.float64)
    texts = np.strings.decode(values) if values.dtype.kind == "S" else values.astype(str)
    if values.dtype.kind == "f":
        texts = np.where(
            np.strings.endswith(texts, ".0"), np.strings.rpartition(texts, ".")[0], texts
        )
    return texts.astype(object)


def open_npz(path: Path, target: str) -> ArrayTable:
    """The array `x` and the target or, with no `x`, all arrays. A matrix gives x1, x2, ..."""
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as saved:
        keys = {key.lower(): key for key in saved.files}
        if "x" in keys and saved[keys["x"]].ndim > 1:
            keys = {key: keys[key] for key in ("x", target.lower()) if key in keys}
            if len(keys) == 1:
                keys |= {key: key for key in saved.files if key.lower() == "y"}
        arrays = {key: np.atleast_1d(saved[key]) for key in keys.values()}
    lengths = {key: len(values) for key, values in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"its arrays must have one number of rows, not {lengths}")
    check_width(path, sum(int(np.prod(values.shape[1:])) for values in arrays.values()))
    columns = {}
    for key, values in arrays.items():
        matrix = values.reshape(len(values), int(np.prod(values.shape[1:])))
        if matrix.shape[1] == 1:
            columns[key] = matrix[:, 0]
        else:
            columns |= {f"{key}{i}": column for i, column in enumerate(matrix.T, 1)}
    return ArrayTable(path, list(columns), max(lengths.values()), True, list(columns.values()))


def is_libsvm(path: Path) -> bool:
    """These files seldom have an extension, so the first lines decide."""
    with _open(path) as file:
        lines = [line.partition(b"#")[0] for line in file.read(2**16).splitlines()[:20]]
    lines = [line[:1000].rpartition(b":")[0] + b":" if line[1000:] else line for line in lines]
    fitting = [b":" in line for line in lines[:-1] or lines if LIBSVM_LINE.fullmatch(line)]
    return any(fitting) and 2 * len(fitting) > sum(bool(line.strip()) for line in lines[:-1])


def open_libsvm(path: Path) -> ArrayTable:
    """The indices are kept as they are written. The model knows where they start."""
    from sklearn.datasets import load_svmlight_file

    with _open(path) as file:
        lines = io.BytesIO(file.read().removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n"))
    try:
        x, y = load_svmlight_file(lines, zero_based=True)
    except ValueError as error:
        raise ValueError(f"a line is not LIBSVM's `label index:value ...`: {error}") from None
    return LibsvmTable(path, ["label", "features"], len(y), True, [y, sparse.csr_array(x)])


def _open(path: Path) -> Any:
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open}.get(path.suffix.lower(), open)
    return opener(path, "rb")
