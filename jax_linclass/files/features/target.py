"""The target column: its classes, each row's class, and each row's weight."""

from typing import NamedTuple

import numpy as np

from jax_linclass.files.features.columns import Column, batches, learn_columns
from jax_linclass.files.features.encoding import Category
from jax_linclass.files.features.kinds import FEW
from jax_linclass.files.features.tallies import TextTally, commonest
from jax_linclass.files.tables.format import Format, Notify
from jax_linclass.files.tables.table import Table, listed
from jax_linclass.files.tables.values import loose_number

MAX_CLASSES = 5_000


class Target(NamedTuple):
    classes: Category
    y: np.ndarray  # -1 where it is missing


def read_target(table: Table, place: int, keep_case: bool, forced: bool, notify: Notify) -> Target:
    """`forced` says that the values are classes, whatever they look like."""
    name, storage, column = table.names[place], table.storage[place], [Column(place)]
    if storage == "matrix":
        raise ValueError("The target of a LIBSVM file is its label. Leave out --target.")
    tally = TextTally(name, storage, keep_case)
    for _, (texts,) in batches(table, column):
        tally.add(texts, slice(None))
        if len(tally.spellings) > 4 * MAX_CLASSES:
            break
    groups = [spellings for spellings in tally.groups() if None not in spellings]
    labels, n_rows = [*map(commonest, groups)], sum(spellings.total() for spellings in groups)
    _check_classes(name, labels, n_rows, forced or storage == "category")
    for spellings in (spellings for spellings in groups if len(spellings) > 1):
        notify(f"{name}: {listed(spellings, 4)} count as one class. See --keep-case.")
    classes = Category(name, labels, keep_case, numeric=tally.numeric)
    y = [classes.codes(texts).astype(np.int32) for _, (texts,) in batches(table, column)]
    return Target(classes, np.concatenate(y))


def read_weights(table: Table, place: int, form: Format, used: np.ndarray) -> np.ndarray:
    columns, name = learn_columns(table, [place], form, used, numbers={place}), table.names[place]
    if columns[0].reading is None or columns[0].reading.kind != "number":
        raise ValueError(f"The weights in column {name!r} must be numbers.")
    weights = np.concatenate([values for _, (values,) in batches(table, columns)])
    if (bad := used & ~(weights >= 0)).any():
        raise ValueError(
            f"The weight in data row {bad.argmax() + 1} of column {name!r} is missing, negative "
            "or not a number."
        )
    return np.where(used, weights, 0)


def _check_classes(name: str, labels: list[str], n_rows: int, forced: bool) -> None:
    count = len(labels)
    if count < 2:
        found = f"only one class, {labels[0]!r}" if labels else "no values"
        raise ValueError(
            f"The target {name!r} has {found}. A classifier needs at least two classes."
        )
    numbers = np.array([*map(loose_number, labels)])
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
