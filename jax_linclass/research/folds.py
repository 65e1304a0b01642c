"""Which rows each fold trains on and which it holds out."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jax_linclass.inputs.batch import Matrix


class Fold(NamedTuple):
    """Row indices."""

    train: np.ndarray
    test: np.ndarray


def make_folds(
    key: PRNGKeyArray, folds: Matrix, y: np.ndarray, weight: np.ndarray, groups: Matrix
) -> list[Fold]:
    n = len(y)
    if isinstance(folds, int | np.integer):
        if not 2 <= folds <= np.count_nonzero(weight):
            raise ValueError(f"folds is {folds}, but must be from 2 to the number of rows.")
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
        folds = (
            _stratified(rng, y, weight, int(folds))
            if groups is None
            else _grouped(rng, groups, n, int(folds))
        )
    elif groups is not None:
        raise ValueError("Pass groups with a number of folds, or else folds of your own.")
    elif not isinstance(folds, Iterable):
        raise ValueError(f"folds must be a whole number, a fold per row or pairs, not {folds!r}.")
    if not hasattr(folds, "shape"):
        folds = list(folds)
    if len(folds) and np.isscalar(
        next(iter(np.asarray(folds) if hasattr(folds, "shape") else folds))
    ):
        folds = _from_numbers(np.asarray(folds), n)
    made = [Fold(_indices(train, n), _indices(test, n)) for train, test in folds]
    if not made:
        raise ValueError("folds holds out no rows.")
    for number, (train, test) in enumerate(made):
        if not (weight[train].any() and weight[test].any()):
            raise ValueError(f"Fold {number} has no weight to train on or none to test on.")
    return made


def _stratified(
    rng: np.random.Generator, y: np.ndarray, weight: np.ndarray, count: int
) -> np.ndarray:
    """Rows are shuffled, sorted by class and dealt round."""
    classes = y.argmax(axis=1) if y.ndim == 2 else np.round(y.astype(float))
    numbers = np.empty(len(y), int)
    numbers[np.lexsort([rng.random(len(y)), classes, weight == 0])] = np.arange(len(y)) % count
    return numbers


def _grouped(rng: np.random.Generator, groups: Matrix, n: int, count: int) -> np.ndarray:
    """Each group, from the largest down, joins the fold with the fewest rows."""
    if np.shape(groups) != (n,):
        raise ValueError(f"x has {n} rows, so groups needs shape ({n},), not {np.shape(groups)}.")
    _, member, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    if len(sizes) < count:
        raise ValueError(f"There are {len(sizes)} groups, too few for {count} folds.")
    loads, numbers = [(0, fold) for fold in range(count)], np.empty(len(sizes), int)
    for group in np.lexsort([rng.random(len(sizes)), -sizes]):
        load, numbers[group] = loads[0]
        heapq.heapreplace(loads, (load + sizes[group], numbers[group]))
    return numbers[member]


def _from_numbers(numbers: np.ndarray, n: int) -> Iterator[Fold]:
    if numbers.shape != (n,):
        raise ValueError(f"x has {n} rows, so folds needs shape ({n},), not {numbers.shape}.")
    if numbers.dtype == bool:
        numbers = np.where(numbers, 0, -1)
    for number in np.unique(numbers):
        if number != -1:
            yield Fold(np.flatnonzero(numbers != number), np.flatnonzero(numbers == number))


def _indices(rows: Matrix, n: int) -> np.ndarray:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n,):
        return np.flatnonzero(rows)
    if rows.size and (
        rows.ndim != 1 or rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < n
    ):
        raise ValueError(f"Each fold must be a pair of arrays of row indices from 0 to {n - 1}.")
    return rows.astype(int)
