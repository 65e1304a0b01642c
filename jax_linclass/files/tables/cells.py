"""Some cells of one column, from Arrow's or NumPy's storage to floats or to text.

Arrow's own `to_numpy`, and any Python value that it is given, would import pandas.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jax_linclass.files.tables.values import MISSING

Stored: TypeAlias = Any  # an Arrow array, a NumPy vector, or LIBSVM's sparse matrix

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_BLANK = "^(" + "|".join(map(re.escape, MISSING)) + ")$"
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?Z?$|(?<=:\d\d)\.0+$")


class Texts(NamedTuple):
    """Some cells as text, with each spelling held once. None is a null."""

    codes: np.ndarray
    spellings: list[str | None]
    numeric: bool = False  # whether the source stored numbers, and so kept no text

    def map(self, change: Callable[[str | None], object], dtype: type) -> np.ndarray:
        return np.array([change(text) for text in self.spellings], dtype)[self.codes]

    def counts(self, repeats: np.ndarray | None = None) -> dict[str | None, int]:
        """`repeats` is how often each row counts, and may be a mask."""
        counts = np.bincount(self.codes, repeats).tolist()
        return {text: int(count) for text, count in zip(self.spellings, counts) if count}

    def tolist(self) -> list[str | None]:
        return [self.spellings[code] for code in self.codes.tolist()]


def as_texts(cells: Stored) -> Texts:
    if isinstance(cells, np.ndarray):
        distinct, codes = np.unique(cells, return_inverse=True)
        kind, absent = cells.dtype.kind, distinct != distinct
        spellings = (np.strings.decode(distinct) if kind == "S" else distinct.astype(str)).tolist()
        spellings = [text.removesuffix(".0" * (kind == "f")) for text in spellings]
        spellings = [None if gap else text for text, gap in zip(spellings, absent)]
        numeric, dated = kind in "iuf", kind == "M"
    else:
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        cells = _spelt(cells)
        numeric, dated = is_number(cells.type), pa.types.is_temporal(cells.type)
        coded = pc.dictionary_encode(cells, null_encoding="encode")
        codes, spellings = values_of(coded.indices), coded.dictionary.cast(pa.string()).to_pylist()
        spellings = [None if numeric and text == "nan" else text for text in spellings]
    if dated:
        spellings = [text and _MIDNIGHT.sub("", text) for text in spellings]
    return Texts(codes, spellings, numeric)


def _spelt(cells: pa.Array) -> pa.Array:
    """What Arrow cannot write as text. A duration gets its unit, as pandas writes it."""
    if pa.types.is_duration(cells.type):
        return pa.array(
            [None if days != days else f"{days:.15g} days" for days in as_floats(cells)],
            pa.string(),
        )
    kind = cells.type
    if pa.types.is_timestamp(kind) and kind.tz:
        try:
            cells.drop_null()[:1].cast(pa.string())
        except pa.ArrowInvalid:  # the zone is not known here
            return cells.view(pa.timestamp(kind.unit, "UTC"))
    unwritten = pa.types.is_nested(kind) or pa.types.is_interval(kind) or "binary" in str(kind)
    if unwritten or isinstance(kind, pa.BaseExtensionType):
        return pa.array([*map(_as_text, cells.to_pylist())], pa.string())
    return cells


def _as_text(cell: object) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell is None else str(cell)


def as_floats(cells: Stored) -> np.ndarray:
    """From a type of numbers, or of dates as days since 1970. A null is NaN."""
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind == "M":
            return (cells - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
        return cells.astype(np.float64)
    cells = cells.cast(pa.timestamp("s")) if pa.types.is_date(cells.type) else cells
    if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
        return as_floats(cells.cast(pa.int64())) / (86400 * PER_SECOND[cells.type.unit])
    values = values_of(cells.cast(pa.float64(), safe=False))
    return np.where(flags(cells.is_null()), np.nan, values) if cells.null_count else values


def as_plain(cells: pa.Array, kind: str, comma: bool = False) -> np.ndarray | None:
    """Text as floats, quickly, if it is all blanks and bare numbers or ISO dates; or else None."""
    if comma:
        if holds(cells, r"\."):
            return None
        cells = pc.replace_substring(cells, ",", ".")
    zoned = kind == "date" and holds(cells[:50], r":\d\d(\.\d+)?(Z|[+-][\d:]+)$")
    wanted = pa.float64() if kind == "number" else pa.timestamp("us", "UTC" if zoned else None)
    for tidied in (False, True):
        if tidied:
            cells = pc.utf8_trim_whitespace(cells)
            blank = pc.match_substring_regex(cells, _BLANK, ignore_case=True)
            cells = pc.if_else(blank, pa.nulls(len(cells), cells.type), cells)
        try:
            cells[:20].cast(wanted)  # a failure takes far longer than a success
            return as_floats(cells.cast(wanted))
        except pa.ArrowInvalid:
            continue
    return None


def holds(cells: pa.Array, pattern: str) -> bool:
    return pc.match_substring_regex(cells, pattern).true_count > 0


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def values_of(numbers: pa.Array) -> np.ndarray:
    """With anything at all in place of a null."""
    dtype = np.dtype({"double": "float64"}.get(str(numbers.type), str(numbers.type)))
    data = numbers.buffers()[1] or b""
    return np.frombuffer(data, dtype, len(numbers), numbers.offset * dtype.itemsize)


def flags(booleans: pa.Array) -> np.ndarray:
    return values_of(booleans.cast(pa.uint8())).astype(bool)
