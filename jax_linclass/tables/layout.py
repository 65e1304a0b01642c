"""Where the table in a text file starts, what separates its fields, and whether it has a header."""

import csv
import io
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jax_linclass.tables.values import is_missing, name_key, parse_date, parse_number, tidy

SEPARATORS = "\t;|,"  # on a tie the first wins, since commas also mark decimals
HEAD_ROWS = 200


class Layout(NamedTuple):
    separator: str
    header: list[str] | None
    width: int
    first_line: int  # of the data, from 0
    skipped: int  # rows above the table


class _Row(NamedTuple):
    cells: list[str]
    start: int
    stop: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_layout(head: str, wanted: Sequence[str], header: bool | None) -> Layout:
    """`wanted` are names that the header should hold. They find it below any title rows."""
    keys = {name_key(name) for name in wanted if not name.isdecimal()}

    def matches(row: _Row) -> int:
        return 0 if header is False else len(keys & {name_key(cell) for cell in row.cells})

    def merit(separator: str) -> tuple:
        rows = parsed[separator]
        width, count = _usual_width(rows)
        return max(map(matches, rows[:50])), width > 1, count / len(rows)

    limit = csv.field_size_limit(max(len(head), csv.field_size_limit()))
    try:
        parsed = {separator: _rows(head, separator) for separator in SEPARATORS}
    finally:
        csv.field_size_limit(limit)
    parsed = {separator: rows for separator, rows in parsed.items() if rows}
    if not parsed:
        raise ValueError("it is empty")
    separator = max(parsed, key=merit)
    rows = parsed[separator]
    width = _usual_width(rows)[0]
    start = max(range(len(rows[:50])), key=lambda i: (matches(rows[i]), rows[i].filled))
    if matches(rows[start]):
        header = True
    else:
        full = (
            i
            for i, row in enumerate(rows)
            if len(row.cells) >= width and row.filled > min(2, width // 3)
        )
        start = next(full, 0)
        header = _looks_like_header(rows[start:]) if header is None else header
    if not header:
        return Layout(separator, None, width, rows[start].start, start)

    names, body = rows[start].cells, rows[start + 1 :]
    if body:
        width = _usual_width(body)[0]
        if any(any(row.cells[len(names) :]) for row in body if len(row.cells) == width):
            raise ValueError(f"its header has {len(names)} names, but its rows have {width} fields")
    if not any(names[width:]):
        names = (names + [""] * width)[:width]
    return Layout(separator, names, len(names), rows[start].stop, start)


def _rows(head: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows, start, cells_seen = [], 0, 0
    for cells in itertools.islice(reader, HEAD_ROWS):
        if any(cells := [tidy(cell) for cell in cells]):
            rows.append(_Row(cells, start, reader.line_num))
        start, cells_seen = reader.line_num, cells_seen + len(cells)
        if cells_seen > 20_000 and len(rows) > 4:
            break
    return rows


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it."""
    return max(Counter(len(row.cells) for row in rows).items(), key=lambda item: item[::-1])


def _looks_like_header(rows: list[_Row]) -> bool:
    """Words above numbers are names. So, in a table of words, are words that never recur."""
    first, *body = (row.cells for row in rows)
    if len(first) > 2 and first == [str(place) for place in range(len(first))]:
        return True  # as pandas names columns
    above_numbers, recurs = [], False
    for name, *cells in zip(first, *(cells for cells in body if len(cells) == len(first))):
        cells = [cell for cell in cells if not is_missing(cell)]
        recurs |= name in cells
        if not is_missing(name) and 2 * sum(map(_is_value, cells)) > len(cells):
            above_numbers.append(not _is_value(name))
    if above_numbers:
        return 2 * sum(above_numbers) >= len(above_numbers)
    return not recurs and not any(map(_is_value, first))


def _is_value(cell: str) -> bool:
    readings = (
        parse_number(cell, "point"),
        parse_number(cell, "comma"),
        parse_date(cell, "day-first"),
        parse_date(cell, "month-first"),
    )
    return not all(map(math.isnan, readings))
