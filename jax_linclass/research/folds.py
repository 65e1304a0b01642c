"""How much of each row's weight a fold trains on, and how much it holds out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from scipy import sparse

from jax_linclass.inputs.batch import Matrix
from jax_linclass.inputs.groups import numbered

PerRow = Float[np.ndarray, " n"]
Classes = Int[np.ndarray, " n"]

MOST_EXACT_COUNT = 10**9  # NumPy's limit for drawing without replacement
MOST_UNSEEN = 0.5  # of the held-out weight, in classes that its fold never trains on


class Fold(NamedTuple):
    """Weights."""

    train: PerRow
    test: PerRow


def make_folds(
    key: PRNGKeyArray, folds: Matrix, y: np.ndarray, weight: PerRow, counts: bool, groups: Matrix
) -> list[Fold]:
    """`counts` is whether the weights stand for repeated rows."""
    counts = counts and not (weight % 1).any()
    if isinstance(folds, int | np.integer):
        if not 2 <= folds <= (weight.sum() if counts else np.count_nonzero(weight)):
            raise ValueError(f"folds is {folds}, but must be from 2 to the number of rows.")
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
        member = None if groups is None else numbered(groups, len(y))
        made = [*dealt(rng, classes_of(y), weight, counts, member, int(folds))]
    elif groups is not None:
        raise ValueError("Pass groups with a number of folds, or else folds of your own.")
    elif not isinstance(folds, Iterable):
        raise ValueError(f"folds must be a whole number, a fold per row or pairs, not {folds!r}.")
    else:
        made = [*_given(folds, weight)]
    if not made:
        raise ValueError("folds holds out no rows.")
    for number, (train, test) in enumerate(made):
        if not (train.any() and test.any()):
            raise ValueError(f"Fold {number} has no weight to train on or none to test on.")
    return made


def check_classes_are_seen(folds: list[Fold], y: np.ndarray) -> None:
    if (y % 1 == 0).all() and is_mostly_unseen(folds, classes_of(y)):
        raise ValueError(
            "Most held-out rows are of classes that their fold never trains on, so the scores "
            "would mean nothing. Each class needs rows in several folds: merge rare classes, "
            "shuffle the rows, or use groups that do not follow the classes."
        )


def classes_of(y: np.ndarray) -> Classes:
    return y.argmax(axis=1) if y.ndim == 2 else np.round(y.astype(float)).astype(int)


def rarest_labels(matrix: Matrix) -> Classes:
    """Classes to stratify a label matrix by: each row's rarest label from 1 up, or 0 for none."""
    holds = sparse.csr_array(matrix >= 0.5)
    rarest = sparse.csr_array(holds.multiply(1 / np.maximum(holds.sum(axis=0), 1))).argmax(axis=1)
    return (rarest + 1) * (holds.sum(axis=1) > 0)


def is_mostly_unseen(folds: list[Fold], classes: Classes) -> bool:
    unseen = sum(test @ (np.bincount(classes, train) == 0)[classes] for train, test in folds)
    return unseen >= MOST_UNSEEN * sum(test.sum() for _, test in folds)


def dealt(
    rng: np.random.Generator,
    classes: Classes,
    weight: PerRow,
    counts: bool,
    groups: Int[np.ndarray, " n"] | None,
    n_folds: int,
) -> Iterator[Fold]:
    """Stratified folds. A group stays whole, and a count is split as repeated rows would be."""
    if groups is not None:
        numbers = _grouped(rng, classes, weight if counts else weight > 0, groups, n_folds)
    elif not counts:
        numbers = np.empty(len(weight), int)
        order = np.lexsort([rng.random(len(weight)), classes, weight == 0])
        numbers[order] = np.arange(len(weight)) % n_folds
    else:
        yield from _split_counts(rng, classes, weight, n_folds)
        return
    for number in range(n_folds):
        yield Fold(weight * (numbers != number), weight * (numbers == number))


def _split_counts(
    rng: np.random.Generator, classes: Classes, counts: PerRow, n_folds: int
) -> Iterator[Fold]:
    """Each fold takes what dealing round would give it of each class, at random from the rest."""
    ends, left = np.r_[0, np.bincount(classes, counts).cumsum()], counts
    for number in range(n_folds):
        test = draw_counts(rng, classes, left, np.diff(np.ceil((ends - number) / n_folds)))
        left = np.maximum(left - test, 0).round()
        yield Fold(np.maximum(counts - test, 0), test)


def draw_counts(
    rng: np.random.Generator, classes: Classes, counts: PerRow, sizes: Matrix
) -> PerRow:
    """How many of each row's repeats are among `sizes` of each class, drawn without replacement."""
    members = np.split(np.argsort(classes, kind="stable"), np.bincount(classes).cumsum()[:-1])
    drawn = np.zeros(len(counts))
    for rows, size in zip(members, sizes):
        if (total := counts[rows].sum()) >= MOST_EXACT_COUNT:  # where chance hardly matters
            drawn[rows] = counts[rows] * (size / total)
        elif size and total:
            drawn[rows] = rng.multivariate_hypergeometric(
                counts[rows].astype(int), int(min(size, total))
            )
    return drawn


def _grouped(
    rng: np.random.Generator, classes: Classes, sizes: Matrix, groups: Matrix, n_folds: int
) -> Int[np.ndarray, " n"]:
    """Each group joins the fold that has least of its classes, or else the fewest rows. Those that
    hold the largest shares of a class choose first."""
    table = sparse.csr_array((sizes * 1.0, (groups, classes)))
    table.eliminate_zeros()
    rows, totals = table.sum(axis=1), table.sum(axis=0)
    if (n_groups := np.count_nonzero(rows)) < n_folds:
        raise ValueError(f"There are {n_groups} groups, too few for {n_folds} folds.")
    table.data /= totals[table.indices]
    held, loads = np.zeros((len(totals), n_folds)), np.zeros(n_folds)
    numbers = np.zeros(len(rows), int)
    for group in np.lexsort([rng.random(len(rows)), -table.power(2).sum(axis=1)])[:n_groups]:
        entries = slice(table.indptr[group], table.indptr[group + 1])
        own, shares = table.indices[entries], table.data[entries]
        fold = numbers[group] = np.lexsort([loads, (shares @ held[own]).round(12)])[0]
        held[own, fold] += shares
        loads[fold] += rows[group]
    return numbers[groups]


def _given(folds: Matrix, weight: PerRow) -> Iterator[Fold]:
    """A fold for each row, a mask of validation rows, pairs of indices, or `Fold`s as they are."""
    n, folds = len(weight), np.asarray(folds) if hasattr(folds, "shape") else list(folds)
    if len(folds) and np.isscalar(folds[0]):
        if (numbers := np.asarray(folds)).shape != (n,):
            raise ValueError(f"x has {n} rows, so folds needs shape ({n},), not {numbers.shape}.")
        numbers = np.where(numbers, 0, -1) if numbers.dtype == bool else numbers
        folds = ((numbers != i, numbers == i) for i in np.unique(numbers) if i != -1)
    for fold in folds:
        if not isinstance(fold, Fold):
            train, test = fold
            fold = Fold(_repeats(train, n) * weight, _repeats(test, n) * weight)
        yield fold


def _repeats(rows: Matrix, n: int) -> Int[np.ndarray, " n"]:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n,):
        return rows
    if rows.size and (
        rows.ndim != 1 or rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < n
    ):
        raise ValueError(f"Each fold must be a pair of arrays of row indices from 0 to {n - 1}.")
    return np.bincount(rows.astype(int), minlength=n)
