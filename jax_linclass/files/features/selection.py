"""Which columns of a table become features, and its rows encoded with them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jax_linclass.core.losses import n_logits
from jax_linclass.files.features import encoding
from jax_linclass.files.features.columns import Column, Strays, batches, learn_columns, report
from jax_linclass.files.features.encoding import Feature, Number
from jax_linclass.files.features.tallies import MatrixTally, NumberTally, Tally, TextTally, Wishes
from jax_linclass.files.tables.cells import Texts
from jax_linclass.files.tables.format import Format, Notify
from jax_linclass.files.tables.table import Table
from jax_linclass.inputs.batch import Batch

MAX_WEIGHTS = 100_000_000  # features times classes


class Choices(NamedTuple):
    """The user's say in it."""

    use: Sequence[str]
    drop: Sequence[str]
    categories: Sequence[str]
    numbers: Sequence[str]
    keep_case: bool
    pool: int
    unpenalised: bool  # if so, categories need a reference level
    format: Format


@dataclass(frozen=True)
class Selection:
    """The features learnt from some rows, and what was done with every column."""

    table: Table
    places: list[int]
    features: list[Feature]
    actions: dict[str, str]

    @property
    def terms(self) -> list[str]:
        return [term for feature in self.features for term in feature.terms]

    def encoded(self, y: np.ndarray, weight: np.ndarray) -> Iterator[Batch]:
        """The rows that have weight."""
        columns = [Column(place, f.reading) for place, f in zip(self.places, self.features)]
        for rows, values in batches(self.table, columns, encoding.dense_width(self.features)):
            if len(here := np.flatnonzero(weight[rows])):
                x = encoding.encode(
                    self.features, [_taken(part, here) for part in values], defaultdict(Counter)
                )
                yield Batch(x, y[rows][here], weight[rows][here])


def _taken(values: encoding.Values, rows: np.ndarray) -> encoding.Values:
    return values._replace(codes=values.codes[rows]) if isinstance(values, Texts) else values[rows]


def select(
    table: Table,
    roles: dict[int, str],
    y: np.ndarray,
    row_sets: list[np.ndarray],
    choices: Choices,
    notify: Notify,
) -> list[Selection]:
    """One selection for each set of rows, all from one pass. A set says how often each row counts,
    and the last holds the others."""
    used, dropped, categories, numbers = map(table.pick_all, choices[:4])
    if both := categories & numbers:
        raise ValueError(f"{table.names[min(both)]!r} is in both --categories and --numbers.")
    forced, everything = used | categories | numbers, range(len(table.names))
    actions = dict.fromkeys(table.index - forced, "left out: an index")
    for place in (p for p in everything if table.storage[p] == "other" and p not in categories):
        actions[place] = "left out: neither numbers, dates nor text"
    unwanted = dropped | (set(everything) - used if used else set())
    actions |= dict.fromkeys(unwanted, "left out, as asked") | roles
    places = [place for place in everything if place not in actions]
    table = table.with_own_names({*places, *roles})
    learnt = [place for place in places if place not in categories]
    readings = dict(learn_columns(table, learnt, choices.format, row_sets[-1] > 0, numbers))
    columns = [Column(place, readings.get(place)) for place in places]

    strays: Strays = defaultdict(Counter)
    tallies = [[_tally(table, column, choices.keep_case) for column in columns] for _ in row_sets]
    for rows, values in batches(table, columns, strays=strays):
        for kept, line in zip(row_sets, tallies):
            for tally, part in zip(line, values):
                tally.add(part, kept[rows], y[rows])
    report(strays, notify)

    def selection(line: list[Tally]) -> Selection:
        done, features = dict(actions), {}
        for place, tally in zip(places, line):
            wishes = Wishes(
                place in forced, choices.unpenalised, choices.pool, place in table.nameless
            )
            found = tally.feature(wishes)
            if isinstance(found, Number) and found.name in strays:
                found = replace(
                    found, reading=replace(found.reading, strays=(*strays[found.name],))
                )
            done[place] = f"left out: {found}" if isinstance(found, str) else found.describe()
            if not isinstance(found, str):
                features[place] = found
        weights = sum(feature.width for feature in features.values()) * n_logits(int(y.max()) + 1)
        if weights > MAX_WEIGHTS:
            raise ValueError(
                f"The model would have {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. "
                "Use --pool, or --drop the columns with the most categories."
            )
        named = {table.names[place]: done[place] for place in sorted(done)}
        return Selection(table, [*features], [*features.values()], named)

    return [*map(selection, tallies)]


def _tally(table: Table, column: Column, keep_case: bool) -> Tally:
    name, storage = table.names[column.place], table.storage[column.place]
    if column.reading is not None:
        return NumberTally(column.reading, typed=storage == column.reading.kind)
    return MatrixTally(name) if storage == "matrix" else TextTally(table, column.place, keep_case)
