"""A table's columns with their meanings, and their cells read accordingly."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from jax_linclass.files.features.kinds import (
    LEADING_ZERO,
    check_not_lists,
    decide_kind,
    is_stray,
    present,
    unit_rows,
    with_century,
)
from jax_linclass.files.features.reading import Reading
from jax_linclass.files.features.styles import settle
from jax_linclass.files.tables import cells, values
from jax_linclass.files.tables.format import Format, Notify
from jax_linclass.files.tables.table import Table, listed
from jax_linclass.inputs.batch import Matrix

BATCH_CELLS = 2**22
SAMPLE_VALUES, FEWEST_BATCH_VALUES, PLAIN_SAMPLE_ROWS = 1500, 100, 100
MOST_STRAYS = 1000  # spellings that are remembered for a column

Values: TypeAlias = Matrix  # floats with NaN for what is missing, `Texts`, or a sparse matrix
Strays: TypeAlias = defaultdict[str, Counter]  # for each column, the cells that were not read


class Column(NamedTuple):
    place: int
    reading: Reading | None = None  # None for categories, and for LIBSVM's matrix


def learn_columns(
    table: Table, places: list[int], form: Format, rows: np.ndarray, numbers: set[int]
) -> list[Column]:
    """From some `rows` of the training table. The places in `numbers` must be numbers."""
    written = [p for p in places if table.storage[p] in ("text", "string")]
    written += [p for p in places if table.storage[p] == "category" and p in numbers]
    samples, readings = _samples(table, written, rows, whole=set()), {}
    for place in places:
        name, storage = table.names[place], table.storage[place]
        if storage in ("number", "date"):
            readings[place] = Reading(name, storage)
        elif storage == "text" and place not in samples:
            readings[place] = Reading(name, "number")
        elif place in samples and (
            found := decide_kind(name, samples[place], storage == "string", place in numbers)
        ):
            readings[place] = found
            if found.kind == "number" and place not in numbers and form.decimal != "comma":
                check_not_lists(name, present(samples[place]))
    readings = _settled(table, readings, samples, form, trained=False)
    for place, reading in readings.items():
        if reading.kind == "date" and place in samples:
            readings[place] = with_century(reading, present(samples[place]))
    return [Column(place, readings.get(place)) for place in places]


def match_columns(
    table: Table, columns: list[Column], form: Format, notify: Notify
) -> list[Column]:
    """A trained model's columns, once it is sure that this table writes the same things."""
    readings = {place: reading for place, reading in columns if reading}
    # These may hold bare numbers that mean something else.
    wary = {place for place, r in readings.items() if r.unit == "%" or r.kind == "date" or r.clock}
    other = [
        p for p, r in readings.items() if table.storage[p] != r.kind or r.unit == "%" or r.clock
    ]
    samples = _samples(table, other, np.ones(table.n_rows, bool), whole=wary)
    for place, sample in samples.items():
        typed = table.storage[place] in ("number", "date")
        readings[place] = _in_own_unit(readings[place], present(sample), notify)
        _check_contents(readings[place], present(sample), typed)
    readings = _settled(table, readings, samples, form, trained=True)
    return [Column(place, readings.get(place)) for place, _ in columns]


def _in_own_unit(reading: Reading, sample: Counter, notify: Notify) -> Reading:
    """A file may spell out a unit that the training file did not, but may not have another."""
    if reading.kind != "number" or reading.clock:
        return reading
    rows = unit_rows(Counter({t: count for t, count in sample.items() if t not in reading.strays}))
    total, strays = sample.total(), unit_rows(Counter(reading.strays))
    units = [unit for unit, count in rows.items() if unit and not is_stray(count, total)]
    units = [unit for unit in units if values.is_unit(unit) or rows[unit] == total]
    if len(units) <= 1 and all(map(reading.accepts, units)):
        return reading
    unit, *others = units
    throughout = not others and 2 * rows[unit] > total and values.SURE_UNIT.fullmatch(unit)
    if throughout and not (reading.unit or strays[unit]):
        notify(f"{reading.name}: training's bare numbers are taken to be in {unit!r} too.")
        return replace(reading, unit=unit)
    expected = repr(reading.unit) if reading.unit else "one unit, as in training"
    found = listed(sorted({*units} - {reading.unit}))
    raise ValueError(f"Column {reading.name!r} is in {found}, but should be in {expected}.")


def _check_contents(reading: Reading, sample: Counter, typed: bool) -> None:
    name, new = reading.name, [text for text in sample if text not in reading.strays]
    unread = [text for text in new if not reading.readings(text)]
    reading.check_percentages(new)
    kind = "time" if reading.clock else reading.kind
    if len(unread) > (0 if typed else max(2, len(sample) / 2)):
        raise ValueError(f"Column {name!r} should hold {kind}s, but holds {listed(unread, 3)}.")


def _settled(
    table: Table, readings: dict[int, Reading], samples: dict, form: Format, trained: bool
) -> dict[int, Reading]:
    written = [place for place in readings if table.storage[place] not in ("number", "date")]
    commas = any("," in (text or "") for p in written for text in samples.get(p, ()))
    if commas or table.semicolons or any(readings[p].style == "comma" for p in written):
        plain = [place for place in written if place not in samples]  # then these may be in doubt
        first = next(table.scan(plain, PLAIN_SAMPLE_ROWS), []) if plain else []
        samples = samples | {p: cells.as_texts(c).counts() for p, c in zip(plain, first)}
    given = [readings[p] for p in written], [present(samples.get(p, {})) for p in written]
    return readings | dict(zip(written, settle(*given, form, table.semicolons, trained)))


def _samples(
    table: Table, places: list[int], rows: np.ndarray, whole: set[int]
) -> dict[int, Counter]:
    """Values from all over each column, with their counts. A column of text that holds bare
    numbers alone has none, unless it is in `whole`."""
    textual = [p for p in places if table.storage[p] == "text" and p not in whole]
    plain = set(textual)
    for _, stored in _scan(table, textual):
        for place, part in zip(textual, stored):
            if place in plain and (
                cells.as_plain(part, "number") is None or cells.holds(part, LEADING_ZERO)
            ):
                plain.remove(place)
    places = [place for place in places if place not in plain]
    samples: dict[int, Counter] = {place: Counter() for place in places}
    for here, stored in _scan(table, places):
        share = max(SAMPLE_VALUES * (here.stop - here.start) // table.n_rows, FEWEST_BATCH_VALUES)
        for place, part in zip(places, stored):
            counts = [*cells.as_texts(part).counts(rows[here]).items()]
            samples[place].update(dict(counts[:: len(counts) // share + 1]))
    return samples


def _scan(table: Table, places: list[int], width: int = 0) -> Iterator[tuple[slice, list]]:
    start, size = 0, max(BATCH_CELLS // max(len(places) + 4, width), 1)
    for stored in table.scan(places, size) if places else ():
        if count := stored[0].shape[0] if hasattr(stored[0], "shape") else len(stored[0]):
            yield slice(start, start := start + count), stored


def batches(
    table: Table, columns: list[Column], width: int = 0, strays: Strays | None = None
) -> Iterator[tuple[slice, list[Values]]]:
    """Rows and their values, in batches that stay small once each row is `width` numbers."""
    for rows, stored in _scan(table, [column.place for column in columns], width):
        yield rows, [_read(table, column, part, strays) for column, part in zip(columns, stored)]


def _read(table: Table, column: Column, part: cells.Stored, strays: Strays | None) -> Values:
    reading, name, storage = column.reading, table.names[column.place], table.storage[column.place]
    if reading is None:
        return part if storage == "matrix" else _computed(cells.as_texts(part), name)
    numbers, unread = None, Counter[str]()
    if storage == reading.kind:
        numbers = cells.as_floats(part)
    elif storage == "text" and not reading.clock:
        numbers = cells.as_plain(part, reading.kind, reading.style == "comma")
    if numbers is None:
        texts = _computed(cells.as_texts(part), name)
        numbers = texts.map(lambda text: _parse(reading, text, texts.numeric), float)
        unread = present(texts.counts(np.isnan(numbers)))
    elif (infinite := np.isinf(numbers)).any():
        numbers, unread = np.where(infinite, np.nan, numbers), Counter(infinity=int(infinite.sum()))
    if strays is not None:
        count_strays(strays, reading.name, unread)
    return numbers


def _computed(texts: cells.Texts, name: str) -> cells.Texts:
    if values.UNCOMPUTED in texts.spellings:
        raise ValueError(
            f"Column {name!r} has formulas that were never computed. Open the workbook in a "
            "spreadsheet and save it again."
        )
    return texts


def count_strays(strays: Strays, name: str, counts: dict) -> None:
    """Past a limit, new spellings are counted as one."""
    for text, count in counts.items():
        known = strays[name]
        known[text if text in known or len(known) < MOST_STRAYS else "..."] += count


def _parse(reading: Reading, text: str | None, numeric: bool) -> float:
    if text is None:
        return np.nan
    return reading.parse_as(text, "point") if numeric else reading.parse(text)


def report(strays: Strays, notify: Notify) -> None:
    for name, counts in strays.items():
        notify(
            f"{name}: {counts.total():,} value(s) cannot be read and count as missing: "
            f"{listed(counts, 3)}."
        )
