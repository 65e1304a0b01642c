"""Where the table in a text file starts, what separates its fields, and whether it has a header."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jax_linclass.files.tables.format import Format
from jax_linclass.files.tables.values import is_id_name, is_missing, is_value, name_key, tidy

SEPARATORS = "\t;|, "  # on a tie the first wins, since commas also mark decimals
HEAD_ROWS, TITLE_ROWS = 200, 50


class Layout(NamedTuple):
    separator: str
    quotes: bool
    spaced: bool  # whether spaces come before fields, where they would hide a quote or split one
    header: list[str] | None
    width: int
    row_labels: bool  # whether the first column has no name and a new label in each row
    first_line: int  # of the data, from 0
    skipped: int  # rows above the table


class _Row(NamedTuple):
    cells: list[str]
    start: int
    stop: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def records(lines: Iterable[str], separator: str, quotes: bool) -> Any:
    """A reader of the standard library's, which unlike Arrow's can skip spaces."""
    lines = map(str.strip, lines) if separator == " " else lines
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)


def find_layout(head: list[str], wanted: Sequence[str], form: Format, separators: str) -> Layout:
    """`wanted` are names that the header should hold. They find it below any title rows."""
    keys = {name_key(name) for name in wanted if not name.isdecimal()}
    quotes, header = form.quotes is not False, form.header

    def matches(row: _Row) -> int:
        return 0 if header is False else len(keys & {name_key(cell) for cell in row.cells})

    def merit(separator: str) -> tuple:
        rows = parsed[separator]
        width, count = _usual_width(rows)
        best = max(rows[:TITLE_ROWS], key=matches)
        # Spaces and commas also stand within fields, so they must split the header too.
        regular = len(best.cells) > 1 or width == 1 or not (matches(best) or separator == " ")
        if separator == " ":
            regular &= width > 1 and all(
                len(r.cells) == width for r in rows if r.start > best.start
            )
        return regular, matches(best), width > 1, separator != " ", count / len(rows)

    limit = csv.field_size_limit(max(sum(map(len, head)), csv.field_size_limit()))
    try:
        parsed = {separator: _rows(head, separator, quotes) for separator in separators}
    finally:
        csv.field_size_limit(limit)
    if not (parsed := {separator: rows for separator, rows in parsed.items() if rows}):
        raise ValueError("it is empty")
    rows = parsed[separator := max(parsed, key=merit)]
    width, most = _usual_width(rows)[0], max(map(matches, rows[:TITLE_ROWS]))
    if most:  # a title may hold a name too, and so may a row of data
        named = [row for row in rows[:TITLE_ROWS] if matches(row) == most]
        fullest = max(row.filled for row in named)
        first = next(r for r in named if r.filled >= max(fullest - 1, min(fullest, 2)))
        header = True
    else:
        full = (r for r in rows if len(r.cells) >= width and r.filled > min(2, width // 3))
        first = next(full, rows[0])
        place = rows.index(first)
        if header is not False and place and _without_class(rows[place - 1].cells, rows[place:]):
            first, header = rows[place - 1], True
        header = _looks_like_header(rows[place:]) if header is None else header
    hidden = quotes and re.search(re.escape(separator) + ' +"', "".join(head))
    common = separator, quotes, separator == " " or bool(hidden)
    if not header:  # only what cannot be a row is a title
        titles = [*itertools.takewhile(lambda r: _is_title(r, width), rows)]
        start = titles[-1].stop if titles else 0
        return Layout(*common, None, width, False, start, len(titles))
    skipped = rows.index(first)
    names, labelled = _names(first.cells, rows[skipped + 1 :], head)
    return Layout(*common, names, len(names), labelled, first.stop, skipped)


def _is_title(row: _Row, width: int) -> bool:
    return len(row.cells) < width and not any(map(is_value, row.cells))


def _names(names: list[str], body: list[_Row], head: list[str]) -> tuple[list[str], bool]:
    """One for each field, and whether the first is a row's label. R gives that no field at all."""
    width = _usual_width(body)[0] if body else len(names)
    firsts = [row.cells[0] for row in body]
    labels = len(set(firsts)) == len(firsts) > 0 and all(firsts)
    labels = labels and all(cell.isdecimal() or not is_value(cell) for cell in firsts)
    if any(any(row.cells[len(names) :]) for row in body if len(row.cells) == width):
        # The field with no name could as well be the last, so numbers must be quoted or count rows.
        numbers = [
            int(cell)
            for row, cell in zip(body, firsts)
            if cell.isdecimal() and head[row.start][0] != '"'
        ]
        counting = numbers in ([*range(len(numbers))], [*range(1, len(numbers) + 1)])
        if labels and counting and width == len(names) + 1 and not is_id_name(names[0]):
            names = ["", *names]
        elif (labels and is_id_name(names[0])) or not (whole := _without_class(names, body)):
            raise ValueError(f"its header has {len(names)} names, but its rows have {width} fields")
        else:
            names = whole
    if not any(names[width:]):
        names = (names + [""] * width)[:width]
    return names, labels and not names[0]


def _without_class(names: list[str], body: list[_Row]) -> list[str] | None:
    """The names with a blank for the class, if they name only the numbers before or after it."""
    rows = [row.cells for row in body if len(row.cells) == len(names) + 1]
    if len(names) < 2 or 2 * len(rows) <= len(body) or not all(names) or any(map(is_value, names)):
        return None
    words = [
        place
        for place, cells in enumerate(zip(*rows))
        if 2 * sum(is_value(cell) or is_missing(cell) for cell in cells) < len(cells)
    ]
    return ["", *names] if words == [0] else [*names, ""] if words == [len(names)] else None


def _rows(head: list[str], separator: str, quotes: bool) -> list[_Row]:
    reader, rows, start, cells_seen = records(head, separator, quotes), [], 0, 0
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
    numbers = [int(cell) for cell in first if cell.isdecimal()]
    counting = len(numbers) > 2 and numbers == [*range(numbers[0], numbers[0] + len(numbers))]
    if counting and (numbers[0] > 1000 or len(numbers) == len(first) > numbers[0] == 0):
        return True  # years, or as pandas names columns
    above_numbers, recurs = [], False
    for name, *cells in zip(first, *(cells for cells in body if len(cells) == len(first))):
        cells = [cell for cell in cells if not is_missing(cell)]
        recurs |= name in cells
        if not is_missing(name) and 2 * sum(map(is_value, cells)) > len(cells):
            above_numbers.append(not is_value(name) and any(map(str.isalpha, name)))
    if above_numbers:
        return 2 * sum(above_numbers) >= len(above_numbers)
    return not recurs and not any(map(is_value, first))
