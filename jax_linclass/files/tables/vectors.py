"""A column of equally long lists of numbers, such as an embedding `x`, as columns x1, x2, ..."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jax_linclass.files.tables.cells import Stored, as_floats, as_plain, as_texts, flags, is_number
from jax_linclass.files.tables.table import Table, check_width
from jax_linclass.files.tables.values import is_missing, name_key

FIRST_ROWS = 1000
# As Python, NumPy and PyTorch print a list, which is how `to_csv` saves one.
WRAPPING = r"^\s*(\w+\()?\[\s*|\s*\](, \w+=[\w.]+)*\)?\s*$|np\.\w+\(|\)"
LIST = re.compile(r"\s*(\w+\()?\[\s*(np\.\w+\()?[-+.\d]")


def with_vectors(table: Table, whole: Collection[str]) -> Table:
    """Columns that are named in `whole` stay as they are."""
    keys = {*map(name_key, whole)}
    kinds = zip(table.names, table.storage)
    places = [
        place
        for place, (name, kind) in enumerate(kinds)
        if kind in ("text", "string", "other") and name_key(name) not in keys
    ]
    first = next(table.scan(places, FIRST_ROWS), []) if places else []
    found = ((place, _width(table.names[place], cells)) for place, cells in zip(places, first))
    if not (widths := {place: width for place, width in found if width}):
        return table
    check_width(sum(widths.values()))
    entries = [(i, j) for i in range(len(table.names)) for j in range(widths.get(i, 0)) or [None]]

    def scan(places: Sequence[int], size: int) -> Iterator[list[Stored]]:
        stored = sorted({entries[place][0] for place in places})
        size = max(min(size, size * len(places) // sum(widths.get(i, 1) for i in stored)), 1)
        for batch in table.scan(stored, size):
            found = {
                i: _matrix(table.names[i], cells, widths[i]) if i in widths else cells
                for i, cells in zip(stored, batch)
            }
            yield [found[i] if j is None else found[i][j] for i, j in (entries[p] for p in places)]

    moved = {i: place for place, (i, j) in enumerate(entries) if j is None}
    return replace(
        table,
        names=[table.names[i] + ("" if j is None else str(j + 1)) for i, j in entries],
        storage=[table.storage[i] if j is None else "number" for i, j in entries],
        scan=scan,
        index=frozenset(moved[i] for i in table.index & moved.keys()),
        nameless=frozenset(moved[i] for i in table.nameless & moved.keys()),
        orders={moved[i]: order for i, order in table.orders.items()},
        vectors={table.names[i]: width for i, width in widths.items()},
    )


def _width(name: str, cells: Stored) -> int:
    """Of the first lists, or 0 if they differ or are not of numbers."""
    if isinstance(cells, np.ndarray):
        return 0
    if not isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        written = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
        texts = cells.drop_null()[:3].to_pylist() if written else []
        if not (texts := [text for text in texts if LIST.match(text)]):
            return 0
        if "..." in texts[0]:
            raise ValueError(
                f"The lists in column {name!r} were cut short with ... when they were saved. Save "
                "them with .tolist() or as Parquet, or delete the column."
            )
        if (cells := _parsed(cells)) is None:
            return 0
    lengths = set(pc.list_value_length(cells).to_pylist()) - {None}
    return lengths.pop() if len(lengths) == 1 and is_number(cells.type.value_type) else 0


def _parsed(texts: pa.Array) -> pa.Array | None:
    """Lists of floats, or None if some cell is neither such a list nor missing."""
    is_list = pc.match_substring(texts, "[")
    if not all(map(is_missing, as_texts(texts.filter(pc.invert(is_list))).spellings)):
        return None
    texts = pc.if_else(is_list, texts, pa.nulls(len(texts), texts.type)).cast(pa.string())
    bare = pc.replace_substring(pc.replace_substring_regex(texts, WRAPPING, ""), ",", " ")
    words = pc.ascii_split_whitespace(bare)
    if (values := as_plain(words.values, "number")) is None:
        return None
    numbers = pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(values)])
    return pa.ListArray.from_arrays(words.offsets, numbers, mask=words.is_null())


def _matrix(name: str, cells: pa.Array, width: int) -> np.ndarray:
    """(width, rows), with NaN for a null list."""
    if not pa.types.is_nested(cells.type) and (cells := _parsed(cells)) is None:
        raise ValueError(f"Column {name!r} starts with lists of numbers, but holds other text too.")
    if lengths := set(pc.list_value_length(cells).unique().to_pylist()) - {None, width}:
        raise ValueError(f"Column {name!r} has lists of {width} numbers and of {lengths.pop()}.")
    matrix = np.full((width, len(cells)), np.nan)
    matrix[:, flags(cells.is_valid())] = as_floats(cells.flatten()).reshape(-1, width).T
    return matrix
