"""NPZ and LIBSVM files as tables."""

import codecs
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from jax_linclass.files.tables.cells import Stored
from jax_linclass.files.tables.table import Scan, Storage, Table, check_width
from jax_linclass.files.tables.text import open_packed

MAX_INDEX = 20_000_000
LIBSVM_LINE = re.compile(rb"\s*[-+.\deE]+(\s+(qid|\d+):[^\s:,;]*)*\s*")
STORAGE: dict[str, Storage] = {"U": "string", "S": "string", "M": "date"}
STORAGE.update(dict.fromkeys("biuf", "number"))


def open_npz(path: Path, target: str) -> Table:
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
    widths = {key: math.prod(values.shape[1:]) for key, values in arrays.items()}
    check_width(sum(widths.values()))
    columns = {
        key + str(i) * (widths[key] > 1): column
        for key, values in arrays.items()
        for i, column in enumerate(values.reshape(len(values), widths[key]).T, 1)
    }
    storage = [STORAGE.get(column.dtype.kind, "other") for column in columns.values()]
    scan, vectors = _scan([*columns.values()]), {k: n for k, n in widths.items() if n > 1}
    return Table([*columns], storage, max(lengths.values()), scan, vectors=vectors, target="y")


def is_libsvm(path: Path) -> bool:
    """These files seldom have an extension, so the first lines decide."""
    with open_packed(path) as file:
        lines = [line.partition(b"#")[0] for line in file.read(2**16).splitlines()[:20]]
    lines = [line[:1000].rpartition(b":")[0] + b":" if line[1000:] else line for line in lines]
    fitting = [b":" in line for line in lines[:-1] or lines if LIBSVM_LINE.fullmatch(line)]
    return any(fitting) and 2 * len(fitting) > sum(bool(line.strip()) for line in lines[:-1])


def open_libsvm(path: Path) -> Table:
    """The indices are kept as they are written. The model knows where they start."""
    from sklearn.datasets import load_svmlight_file

    with open_packed(path) as file:
        lines = io.BytesIO(file.read().removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n"))
    try:
        x, y = load_svmlight_file(lines, zero_based=True)
    except ValueError as error:
        raise ValueError(f"a line is not LIBSVM's `label index:value ...`: {error}") from None
    except OverflowError:  # of 32 bits
        raise ValueError(f"it has an index past the limit of {MAX_INDEX:,}") from None
    scan = _scan([y, sparse.csr_array(x)])
    return Table(["label", "features"], ["number", "matrix"], len(y), scan, target="label")


def _scan(columns: list[Stored]) -> Scan:
    def scan(places: Sequence[int], size: int) -> Iterator[list[Stored]]:
        for start in range(0, columns[0].shape[0], size):
            yield [columns[place][start : start + size] for place in places]

    return scan
