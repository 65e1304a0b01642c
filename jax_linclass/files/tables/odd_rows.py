"""Rows that are not data: units, another header, or totals. They are asked about, never guessed."""

import math
import re
from collections import deque
from collections.abc import Collection, Iterator

import numpy as np

from jax_linclass.files.tables.cells import Stored, as_floats, as_plain, as_texts
from jax_linclass.files.tables.format import Format, Notify
from jax_linclass.files.tables.table import Table
from jax_linclass.files.tables.values import (
    category_key,
    is_missing,
    is_unit,
    is_value,
    loose_number,
    tidy,
)

HEAD_ROWS, HEAD_CELLS, BATCH_CELLS = 200, 20_000, 2**22
MOST_EXTRA_HEADERS = 2
TAIL_ROWS = 4  # in which totals may stand, above any footnotes
FEWEST_ROWS = 20  # for a label that never recurs to mean anything
FEWEST_TERMS = 8  # in a sum, for a match to be no accident
TOTALS = re.compile(r"((grand |sub)?totals?\b.{0,12})|average|mean", re.IGNORECASE)


def without_odd_rows(table: Table, form: Format, notify: Notify, known: Collection[str]) -> Table:
    """`known` are the keys of cells that training met, which are therefore data."""
    if form.odd_rows == "keep" or table.n_rows < 2 or table.target is not None:
        return table
    places = [place for place, kind in enumerate(table.storage) if kind != "other"]
    if not places:
        return table
    size = min(HEAD_ROWS, max(HEAD_CELLS // len(table.names), 8))
    first = next((batch for batch in table.scan(places, size) if len(batch[0])), [])
    head = {place: _words(cells) for place, cells in zip(places, first)}
    odd = {} if not head else dict([*_headers(table, head, known), *_totals(table, head)])
    for row, what in sorted(odd.items()):
        if form.odd_rows is None:
            raise ValueError(
                f"Data row {row + 1:,} of {table.source} looks like {what}. Add --odd-rows skip to "
                "leave it out, or --odd-rows keep if it is data."
            )
    if odd:
        notify(
            f"Skipped {len(odd):,} row(s) that look like {' or '.join(sorted({*odd.values()}))}."
        )
    return table.without(odd) if odd else table


def _words(cells: Stored) -> list[str]:
    """With nothing for what is missing."""
    return [
        tidy(text) if text and not is_missing(text) else "" for text in as_texts(cells).tolist()
    ]


def _headers(
    table: Table, head: dict[int, list[str]], known: Collection[str]
) -> Iterator[tuple[int, str]]:
    """Leading rows whose cells are unlike all below them, and repeats of the header."""
    for row in range(min(MOST_EXTRA_HEADERS, len(next(iter(head.values()))) - 1)):
        over_values, over_labels = [], []
        for cells in head.values():
            cell, below = cells[row], [*filter(None, cells[row + 1 :])]
            cell = cell * (category_key(cell) not in known)
            if cell and 2 * sum(map(is_value, below[:20])) > len(below[:20]):
                over_values.append(None if is_value(cell) or below[1:].count(cell) else cell)
            elif cell and len(below) >= max(FEWEST_ROWS, 5 * len(set(below))):
                over_labels.append(cell not in below[1:])
            elif cell and 2 * sum(category_key(text) in known for text in below) >= len(below) > 0:
                over_labels.append(True)  # too few rows to tell, but training never met it
        if None in over_values or not (over_values or all(over_labels)):
            break
        # One strange cell may be a stray word, unless it is a unit or the file showed no header.
        telling = any(is_unit(str(cell)) or not table.named for cell in over_values)
        if len(over_values) + sum(over_labels) < 2 and not telling:
            break
        yield row, "units or a second header" if table.named else "a header"
    if table.named and len(head) > 1 and set(table.storage) <= {"text", "string"}:
        places, start = [*head][-4:], 0
        for columns in table.scan(places, BATCH_CELLS):
            same = np.ones(len(columns[0]), bool)
            for place, cells in zip(places[::-1], columns[::-1]):
                if same.any():
                    name, texts = table.names[place], as_texts(cells)
                    same &= texts.map(lambda text: (text or "").strip() == name, bool)  # noqa: B023
            yield from ((start + int(row), "the header again") for row in np.flatnonzero(same))
            start += len(same)


def _totals(table: Table, head: dict[int, list[str]]) -> Iterator[tuple[int, str]]:
    """One of the last rows that says so, or that is the sum of those above it."""
    batches = deque(table.scan([*head], max(BATCH_CELLS // len(head), TAIL_ROWS)), maxlen=2)
    tails = [
        [word for cells in parts for word in _words(cells[max(len(cells) - TAIL_ROWS, 0) :])]
        for parts in zip(*batches)
    ]
    ends = dict(zip(head, tails))
    for back in range(1, min(TAIL_ROWS, len(tails[0]), table.n_rows - FEWEST_TERMS) + 1):
        row, cells = table.n_rows - back, {p: tail[-back] for p, tail in ends.items()}
        labels = {place: word for place, word in cells.items() if word and not is_value(word)}
        numbers = {p: x for p, word in cells.items() if not math.isnan(x := loose_number(word))}
        large = [
            p
            for p, x in numbers.items()
            if not any(abs(loose_number(c)) >= abs(x) for c in head[p][:row])
        ]
        said = any(
            TOTALS.fullmatch(word) and word not in head[p][:row] + ends[p][:-back]
            for p, word in labels.items()
        )
        said = said and row >= FEWEST_ROWS and (bool(large) or next(iter(labels)) == min(head))
        if said or (large and _adds_up(table, row, numbers, large)):
            yield row, "totals"
        elif numbers:
            return


def _adds_up(table: Table, row: int, numbers: dict[int, float], large: list[int]) -> bool:
    """In half the row's columns of numbers, or in two where it is the largest."""
    sums, counts = np.zeros((2, len(numbers)))
    above = table.without(range(row, table.n_rows))
    for columns in above.scan([*numbers], max(BATCH_CELLS // len(numbers), 1)):
        values = np.nan_to_num([_numbers(table.storage[p], c) for p, c in zip(numbers, columns)])
        sums, counts = sums + values.sum(axis=1), counts + (values != 0).sum(axis=1)
    match = np.isclose(sums, [*numbers.values()], 1e-4, 0.0051) & (counts >= FEWEST_TERMS)
    telling = match[np.isin([*numbers], large)].sum()
    return telling >= 2 or (telling > 0 and 2 * match.sum() >= len(numbers))


def _numbers(storage: str, cells: Stored) -> np.ndarray:
    values = as_plain(cells, "number") if storage == "text" else None
    values = as_floats(cells) if storage == "number" else values
    return as_texts(cells).map(lambda t: loose_number(t or ""), float) if values is None else values
