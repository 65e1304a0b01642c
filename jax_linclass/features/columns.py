"""Deciding whether each column holds numbers, dates or text, and reading it accordingly."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jax_linclass.tables.arrays import LibsvmTable
from jax_linclass.tables.format import Format
from jax_linclass.tables.table import Table, listed
from jax_linclass.tables.values import is_missing, parse_date, parse_number, unit_of

BATCH_CELLS = 2**22
STYLES = {"number": ("point", "comma"), "date": ("day-first", "month-first")}

Values = list[tuple[str, int]]


class Texts(NamedTuple):
    """Some rows of text, with each spelling held once."""

    codes: np.ndarray
    spellings: list[str]

    def map(self, change: Callable[[str], Any], dtype: type) -> np.ndarray:
        return np.array([change(text) for text in self.spellings], dtype)[self.codes]


@dataclass
class Column:
    """How to read one column. `kind` is "number", "date", "text" or "matrix"."""

    name: str
    place: int
    kind: str
    style: str | None = None  # None if the table can give the numbers by itself
    unit: str = ""
    unreadable: Counter = field(default_factory=Counter)  # in the last pass

    def parse(self, text: str) -> float:
        assert self.style is not None
        if self.kind == "date":
            return parse_date(text, self.style)
        return parse_number(text, self.style, self.unit)

    def complaint(self) -> str | None:
        if not self.unreadable:
            return None
        return (
            f"{self.name}: {self.unreadable.total():,} value(s) are not {self.kind}s and count as "
            f"missing: {listed(self.unreadable, 3)}."
        )


def survey(
    table: Table, form: Format, places: list[int], known: list[Column | None]
) -> list[Column]:
    """A `Column` for each place. One that is `known` keeps its kind, and its style if in doubt."""
    plain, names = table.plain_columns(), table.names
    dated = {place for place, hint in zip(places, known) if hint and hint.kind == "date"}
    values = {p: _present(table, p) for p in places if not plain[p] or p in dated}
    columns = []
    for place, hint in zip(places, known):
        if isinstance(table, LibsvmTable) and place == 1:
            columns.append(Column(names[place], place, "matrix"))
        elif hint is not None:
            unit = _known_unit(names[place], hint, values.get(place, []))
            columns.append(Column(names[place], place, hint.kind, unit=unit))
        else:
            kind, unit = ("number", "") if plain[place] else _guess_kind(values[place])
            columns.append(Column(names[place], place, kind, unit=unit))

    for kind, chosen in (("number", form.decimal), ("date", form.dates)):
        pairs = [(c, hint) for c, hint in zip(columns, known) if c.kind == kind]
        fitting = {
            c.place: _fitting_styles(c, values[c.place]) for c, _ in pairs if c.place in values
        }
        shown = {styles[0] for styles in fitting.values() if len(styles) == 1}
        for column, hint in pairs:
            if plain[column.place]:
                if kind == "number" and "comma" not in (chosen, *shown):
                    continue
                if kind == "number" and table.holds_numbers(column.place):
                    continue
                values[column.place] = _present(table, column.place)
                fitting[column.place] = _fitting_styles(column, values[column.place])
            clues: list[set] = [{chosen}, shown, {hint.style if hint else None}]
            column.style = _choose_style(column, values[column.place], fitting[column.place], clues)
    return columns


def batches(table: Table, columns: list[Column], width: int = 0) -> Iterator[tuple[slice, list]]:
    """Rows and their values: floats with NaN for what is missing, `Texts`, or a sparse matrix."""
    size = max(BATCH_CELLS // max(len(columns) + 4, width), 1)
    requests = [(c.place, c.kind != "text" and c.style is None) for c in columns]
    for column in columns:
        column.unreadable.clear()
    for start in range(0, table.n_rows, size):
        rows = slice(start, min(start + size, table.n_rows))
        cells = table.read(requests, rows.start, rows.stop)
        words = np.zeros(rows.stop - start, int)
        values = [_convert(column, part, words) for column, part in zip(columns, cells)]
        numeric = sum(column.kind in STYLES for column in columns)
        if numeric > 1 and words.max() == numeric:
            raise ValueError(
                f"Data row {start + words.argmax() + 1} of {table.path} has words in every column "
                "of numbers. If it holds units or repeats the header, delete it."
            )
        yield rows, values


def _convert(column: Column, cells: Any, words: np.ndarray) -> Any:
    if column.kind == "matrix":
        return cells
    if cells.dtype != object:
        if (infinite := np.isinf(cells)).any():
            column.unreadable["infinity"] += int(infinite.sum())
        return np.where(infinite, np.nan, cells)
    cells = cells.tolist()
    seen = {text: code for code, text in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(seen.__getitem__, cells), int, len(cells))
    texts = Texts(codes, list(seen))
    if column.kind == "text":
        return texts
    numbers = np.array([column.parse(text) for text in seen])
    counts = np.bincount(codes)
    for code in np.flatnonzero(np.isnan(numbers)):
        if not is_missing(text := texts.spellings[code]):
            column.unreadable[text] += int(counts[code])
    words += texts.map(lambda text: text in column.unreadable and any(map(str.isalpha, text)), bool)
    return numbers[codes]


def _present(table: Table, place: int) -> Values:
    return [(text, count) for text, count in table.common_values(place) if not is_missing(text)]


def _readable(parse: Callable[[str], float], values: Values) -> int:
    return sum(count for text, count in values if not math.isnan(parse(text)))


def _guess_kind(values: Values) -> tuple[str, str]:
    """A few stray words do not make a column text, however often they occur."""
    values = values[:1000]
    total = sum(count for _, count in values)
    units = {unit_of(text) for text, _ in values} - {""}
    unit = units.pop() if len(units) == 1 else ""
    for kind, styles in STYLES.items():
        for style in styles:
            parse = Column("", 0, kind, style, unit).parse
            read = [count for text, count in values if not math.isnan(parse(text))]
            if read and (sum(read) >= 0.8 * total or len(read) >= 2 * (len(values) - len(read))):
                with_unit = sum(count for text, count in values if unit and unit_of(text))
                return kind, unit if kind == "number" and 2 * with_unit > total else ""
    return "text", ""


def _known_unit(name: str, known: Column, values: Values) -> str:
    """A file may spell out a unit that the model's did not, but may not hold something else."""
    if known.kind not in STYLES or not values:
        return known.unit
    kind, unit = _guess_kind(values)
    if kind != known.kind and len(values) > 2:
        found = listed((text for text, _ in values), 3)
        raise ValueError(f"Column {name!r} should hold {known.kind}s, but holds {found}.")
    if unit and unit != known.unit and (known.unit or unit == "%"):
        expected = repr(known.unit) if known.unit else "plain numbers"
        raise ValueError(f"Column {name!r} is in {unit!r}, but should be in {expected}.")
    return unit or known.unit


def _fitting_styles(column: Column, values: Values) -> list[str]:
    """The styles under which most values can be read."""
    styles = STYLES[column.kind]
    counts = [
        _readable(Column("", 0, column.kind, style, column.unit).parse, values) for style in styles
    ]
    return [style for style, count in zip(styles, counts) if count == max(counts)]


def _choose_style(column: Column, values: Values, fitting: list[str], clues: list[set]) -> str:
    if len(fitting) == 1:
        return fitting[0]
    for clue in clues:
        if len(agreed := [style for style in fitting if style in clue]) == 1:
            return agreed[0]
    one, other = (Column("", 0, column.kind, style, column.unit).parse for style in fitting)
    for text, _ in values:
        if abs(one(text) - other(text)) > 0 and (column.kind == "date" or "," in text):
            option = "--dates" if column.kind == "date" else "--decimal"
            raise ValueError(
                f"In column {column.name!r}, {text!r} can be read in two ways. "
                f"Add {option} {fitting[0]} or {option} {fitting[1]}."
            )
    return fitting[0]
