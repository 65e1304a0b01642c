"""Which of a table's rows are held out, for the report and for cross-validation."""

from typing import NamedTuple

import numpy as np

from jax_linclass.research.folds import Fold, dealt, draw_counts, is_mostly_unseen

N_FOLDS = 5


class Labels(NamedTuple):
    """What is known of each row apart from its features."""

    y: np.ndarray  # -1 where it is missing
    weight: np.ndarray  # 0 where the row is not used
    counts: bool  # whether the weights stand for repeated rows
    groups: np.ndarray | None

    def repeats(self, weight: np.ndarray) -> np.ndarray:
        """How many rows each stands for, under some part of the weights."""
        return weight if self.counts else weight > 0

    def of(self, rows: np.ndarray, weight: np.ndarray) -> "Labels":
        groups = None if self.groups is None else self.groups[rows]
        return Labels(self.y[rows], weight[rows], self.counts, groups)

    def folds(self, seed: int) -> list[Fold]:
        """Five, or as many as the rows or groups allow."""
        used = self.weight > 0
        most = self.repeats(self.weight).sum()
        most = most if self.groups is None else len(np.unique(self.groups[used]))
        rng, classes = np.random.default_rng(seed), self.y * used
        return [*dealt(rng, classes, *self[1:], int(min(N_FOLDS, most)))]


def hold_out(labels: Labels, seed: int) -> Fold:
    """A fifth of each class, at random. Nothing, if the rest could not learn to predict it."""
    (y, weight, counts, groups), rng = labels, np.random.default_rng(seed)
    rows, test = np.flatnonzero(weight), np.zeros(len(y))
    if groups is not None:
        folds = labels.folds(seed)
        test = folds[rng.integers(len(folds))].test
    elif counts:
        fifths = np.round(np.bincount(y[rows], weight[rows]) / N_FOLDS)
        test[rows] = draw_counts(rng, y[rows], weight[rows], fifths)
    else:
        rows = rows[rng.permutation(len(rows))]
        rows = rows[np.argsort(y[rows], kind="stable")]
        sizes = np.bincount(y[rows])
        for start, size in zip(np.cumsum(sizes) - sizes, sizes):
            held = rows[start : start + round(size / N_FOLDS)]
            test[held] = weight[held]
    fold = Fold(np.maximum(weight - test, 0), test)
    if len(np.unique(y[fold.train > 0])) < 2 or is_mostly_unseen([fold], y.clip(0)):
        return Fold(weight, 0 * test)
    return fold
