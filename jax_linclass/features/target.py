"""The target column: its classes, each row's class, and each row's weight."""

import re
from typing import NamedTuple

import numpy as np

from jax_linclass.features.columns import Column, batches, survey
from jax_linclass.features.encoding import Category
from jax_linclass.features.tallies import FEW, TextTally
from jax_linclass.tables.format import Format, Notify
from jax_linclass.tables.table import Table, listed
from jax_linclass.tables.values import parse_number, tidy

MAX_CLASSES = 5_000
TOTALS = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


class Target(NamedTuple):
    classes: Category
    y: np.ndarray  # -1 where it is missing


def read_target(table: Table, place: int, keep_case: bool, forced: bool, notify: Notify) -> Target:
    """`forced` says that the values are classes, whatever they look like."""
    name = table.names[place]
    column, tally = Column(name, place, "text"), TextTally(name, keep_case)
    for _, (texts,) in batches(table, [column]):
        tally.add(texts, slice(None))
        if len(tally.spellings) > 4 * MAX_CLASSES:
            break
    levels = {key: spellings for key, spellings in tally.levels().items() if key is not None}
    labels = [spellings.most_common(1)[0][0] for spellings in levels.values()]
    _check_classes(name, labels, sum(spellings.total() for spellings in levels.values()), forced)
    for spellings in levels.values():
        if len(spellings) > 1:
            notify(f"{name}: {listed(spellings, 4)} count as one class. See --keep-case.")
    classes = Category(name, list(labels), keep_case)
    y = np.concatenate([classes.codes(t).astype(np.int32) for _, (t,) in batches(table, [column])])
    (first,) = table.read([(0, False)], table.n_rows - 1, table.n_rows)[0]
    if (
        y[-1] >= 0
        and TOTALS.fullmatch(tidy(first))
        and dict(table.common_values(0)).get(first, 1) == 1
    ):
        raise ValueError(f"The last row of {table.path} holds totals. Delete it.")
    return Target(classes, y)


def read_weights(table: Table, place: int, form: Format, used: np.ndarray) -> np.ndarray:
    columns = survey(table, form, [place], [Column("", place, "number")])
    weights = np.concatenate([values for _, (values,) in batches(table, columns)])
    if (bad := used & ~(weights >= 0)).any():
        raise ValueError(
            f"The weight in data row {bad.argmax() + 1} of column {table.names[place]!r} is "
            "missing, negative or not a number."
        )
    return np.where(used, weights, 0)


def _check_classes(name: str, labels: list[str], n_rows: int, forced: bool) -> None:
    count = len(labels)
    if count < 2:
        found = f"only one class, {labels[0]!r}" if labels else "no values"
        raise ValueError(
            f"The target {name!r} has {found}. A classifier needs at least two classes."
        )
    point, comma = ([parse_number(label, mark) for label in labels] for mark in ("point", "comma"))
    numbers = np.fmax(point, comma)
    remedy = "Group it into a few classes or, if each value is a class, name it in --categories."
    if not forced and np.isnan(numbers).mean() < 0.2:
        numbered = np.nanmin(numbers) in (0, 1) and (np.diff(numbers) == 1).all()
        fractions = (numbers % 1 > 0).any()
        if count > (FEW // 2 if fractions else FEW) and not (numbered and 2 * count <= n_rows):
            raise ValueError(
                f"The target {name!r} looks continuous, with {count:,} different numbers. {remedy}"
            )
    if not forced and count > max(FEW, n_rows / 2):
        raise ValueError(
            f"The target {name!r} has {count:,} different values in {n_rows:,} rows. {remedy}"
        )
    if count > MAX_CLASSES:
        raise ValueError(f"The target {name!r} has more than {MAX_CLASSES:,} classes, the limit.")
