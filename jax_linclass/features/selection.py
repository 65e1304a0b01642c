"""Which columns of a table become features, and its rows encoded with them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jax_linclass.core.losses import n_logits
from jax_linclass.features import encoding
from jax_linclass.features.columns import Column, batches, survey
from jax_linclass.features.encoding import Feature
from jax_linclass.features.tallies import new_tally
from jax_linclass.inputs.batch import Batch
from jax_linclass.tables.format import Format
from jax_linclass.tables.table import Table

MAX_WEIGHTS = 100_000_000  # features times classes


class Choices(NamedTuple):
    """The user's say in it."""

    use: Sequence[str]
    drop: Sequence[str]
    categories: Sequence[str]
    keep_case: bool
    unpenalised: bool  # if so, categories need a reference level
    format: Format


@dataclass
class Selection:
    """The features learnt from some rows, and what was done with every column."""

    table: Table
    columns: list[Column]
    features: list[Feature]
    actions: dict[str, str]

    def encoded(self, y: np.ndarray, weight: np.ndarray, kept: np.ndarray) -> Iterator[Batch]:
        width = 0 if encoding.is_sparse(self.features) else sum(f.width for f in self.features)
        for rows, values in batches(self.table, self.columns, width):
            if (here := kept[rows]).any():
                x = encoding.encode(self.features, values, Counter())
                yield Batch(x[here], y[rows][here], weight[rows][here])


def candidates(
    table: Table, roles: dict[int, str], settings: Choices
) -> tuple[list[Column], dict[int, str]]:
    """The columns that may become features, and why each of the others may not."""
    used, as_text = (
        {table.pick(name) for name in names} for names in (settings.use, settings.categories)
    )
    actions = dict.fromkeys(map(table.pick, settings.drop), "left out, as asked") | roles
    if used:
        actions = dict.fromkeys(set(range(len(table.names))) - used, "left out, as asked") | actions
    places = [place for place in range(len(table.names)) if place not in actions]
    for place in places:
        table.find(table.names[place])  # a repeated name could not be matched in another file
    known = [Column("", place, "text") if place in as_text else None for place in places]
    return survey(table, settings.format, places, known), actions


def select(
    table: Table,
    columns: list[Column],
    actions: dict[int, str],
    row_sets: list[np.ndarray],
    n_classes: int,
    settings: Choices,
) -> list[Selection]:
    """One selection for each set of rows, all from one pass."""
    tallies = [[new_tally(column, settings.keep_case) for column in columns] for _ in row_sets]
    for rows, values in batches(table, columns):
        for kept, line in zip(row_sets, tallies):
            for tally, part in zip(line, values):
                tally.add(part, kept[rows])

    forced = {table.pick(name) for name in (*settings.use, *settings.categories)}
    selections = []
    for line in tallies:
        found = [
            tally.feature(c.place in forced, settings.unpenalised)
            for c, tally in zip(columns, line)
        ]
        done = actions | {
            c.place: f"left out: {f}" if isinstance(f, str) else f.describe()
            for c, f in zip(columns, found)
        }
        usable = [(c, f) for c, f in zip(columns, found) if not isinstance(f, str)]
        weights = sum(f.width for _, f in usable) * n_logits(n_classes)
        if weights > MAX_WEIGHTS:
            raise ValueError(
                f"The model would have {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. "
                "Drop the columns with the most categories."
            )
        named = {table.names[place]: done[place] for place in sorted(done)}
        selections.append(Selection(table, [c for c, _ in usable], [f for _, f in usable], named))
    return selections
