"""The target column: its classes, and each row's class, weight and group."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jax_linclass.files.features.columns import Column, batches, learn_columns
from jax_linclass.files.features.encoding import Category
from jax_linclass.files.features.kinds import FEW
from jax_linclass.files.features.tallies import TextTally, commonest
from jax_linclass.files.tables.format import Format, Notify
from jax_linclass.files.tables.table import Table, listed
from jax_linclass.files.tables.values import category_key, is_missing, is_sheet_error, loose_number

MAX_CLASSES = 5_000


class Target(NamedTuple):
    classes: Category
    y: np.ndarray  # -1 where it is missing


def read_target(
    table: Table, place: int, keep_case: bool, forced: bool, positive: str | None, notify: Notify
) -> Target:
    """`forced` says that the values are classes, whatever they look like."""
    name, storage, column = table.names[place], table.storage[place], [Column(place)]
    if storage == "matrix":
        raise ValueError("The target of a LIBSVM file is its label. Leave out --target.")
    tally = TextTally(table, place, keep_case)
    for _, (texts,) in batches(table, column):
        tally.add(texts)
        if len(tally.spellings) > 4 * MAX_CLASSES:
            break
    groups = [spellings for spellings in tally.groups() if None not in spellings]
    if storage == "text":
        groups = [spellings for spellings in groups if not is_sheet_error(commonest(spellings))]
    labels, n_rows = [*map(commonest, groups)], sum(spellings.total() for spellings in groups)
    _check_classes(name, labels, n_rows, forced or storage == "category")
    for spellings in (spellings for spellings in groups if len(spellings) > 1):
        notify(f"{name}: {listed(spellings, 4)} count as one class. See --keep-case.")
    classes = Category(name, labels, keep_case, numeric=tally.numeric)
    classes = classes if positive is None else _with_positive(classes, str(positive))
    y = [classes.codes(texts).astype(np.int32) for _, (texts,) in batches(table, column)]
    return Target(classes, np.concatenate(y))


def _with_positive(classes: Category, positive: str) -> Category:
    if len(classes.levels) != 2:
        raise ValueError(
            f"--positive needs two classes, not {len(classes.levels)}. To set the others against "
            "one, use inspect --reference."
        )
    if (code := classes.code(positive, numeric=True)) < 0:
        raise ValueError(
            f"--positive {positive!r} is none of the classes: {listed(classes.labels)}."
        )
    return replace(classes, levels=[classes.levels[1 - code], classes.levels[code]])


def read_weights(table: Table, place: int, form: Format) -> np.ndarray:
    """NaN where a cell is no number."""
    everywhere, name = np.ones(table.n_rows, bool), table.names[place]
    columns = learn_columns(table, [place], form, everywhere, numbers={place})
    if columns[0].reading is None or columns[0].reading.kind != "number":
        raise ValueError(f"The weights in column {name!r} must be numbers.")
    return np.concatenate([[], *(values for _, (values,) in batches(table, columns))])


def used_weights(
    weights: np.ndarray, used: np.ndarray, name: str, first_row: int = 0
) -> np.ndarray:
    """0 in the other rows."""
    if (bad := used & ~(weights >= 0)).any():
        raise ValueError(
            f"The weight in data row {first_row + bad.argmax() + 1} of column {name!r} is missing, "
            "negative or not a number."
        )
    return np.where(used, weights, 0)


def are_counts(weights: np.ndarray) -> bool:
    """Whether some rows are repeated a whole number of times."""
    return bool(weights.max(initial=0) > 1 and weights.sum() < 2**53 and not (weights % 1).any())


def read_groups(table: Table, place: int, keep_case: bool, used: np.ndarray) -> np.ndarray:
    """Each row's group, as a number from 0. Spellings are merged as those of a category are."""
    numbers: dict[str, int] = {}

    def number(text: str | None) -> int:
        if text is None or (table.storage[place] == "text" and is_missing(text)):
            return -1
        return numbers.setdefault(category_key(text, keep_case), len(numbers))

    if table.storage[place] == "matrix":
        raise ValueError("A LIBSVM file has no column of groups. Leave out --group.")
    groups = np.concatenate([t.map(number, int) for _, (t,) in batches(table, [Column(place)])])
    if (bad := used & (groups < 0)).any():
        raise ValueError(
            f"The group in data row {bad.argmax() + 1} of column {table.names[place]!r} is "
            "missing. Give every row a group."
        )
    return groups.clip(0)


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
