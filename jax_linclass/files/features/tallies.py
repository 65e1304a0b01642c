"""Learning each column's encoding from some of its rows, or why the column is of no use."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jax_linclass.files.features.encoding import POOLED_LEVEL, Category, Feature, Indexed, Number
from jax_linclass.files.features.kinds import FEW
from jax_linclass.files.features.reading import Reading
from jax_linclass.files.tables.cells import Texts
from jax_linclass.files.tables.values import (
    category_key,
    is_id_name,
    is_missing,
    parse_number,
    tidy,
)
from jax_linclass.inputs.batch import Matrix

MAX_CATEGORIES = 200_000  # in one column
MAX_INDEX = 20_000_000
FEWEST_COMPARED = 10  # rows of a spelling, for its classes to be compared with another's
CHANCE = 1e-5  # that spellings of one category have classes which differ so much
DAYS_PER_YEAR = 365.25


class Wishes(NamedTuple):
    forced: bool = False  # whether the column is to be used even if it looks like an identifier
    reference: bool = False
    pool: int = 0  # levels with fewer rows are pooled


class NumberTally:
    def __init__(self, reading: Reading, typed: bool) -> None:
        self.reading, self.typed, self.n_rows, self.count = reading, typed, 0, 0
        self.mean, self.spread, self.low, self.high = 0.0, 0.0, math.inf, -math.inf
        self.whole, self.distinct = True, True

    def add(self, values: np.ndarray, rows: np.ndarray, y: np.ndarray) -> None:
        values = values[rows]
        self.n_rows += len(values)
        if not len(values := values[~np.isnan(values)]):
            return
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        self.whole = self.whole and bool((values == np.floor(values)).all())
        self.distinct = self.distinct and self.whole and len(np.unique(values)) > 0.95 * len(values)
        unit = max(abs(self.low), abs(self.high)) or 1.0  # so that no square overflows
        values /= unit
        self.count += len(values)
        share, step = len(values) / self.count, values.mean() * unit - self.mean
        self.mean += share * step
        own = values.std() * unit
        self.spread = math.hypot(
            self.spread * (1 - share) ** 0.5, own * share**0.5, step * (share * (1 - share)) ** 0.5
        )

    def feature(self, wishes: Wishes) -> Feature | str:
        reading, flagged, extent = self.reading, self.count < self.n_rows, self.high - self.low
        if not self.count:
            return "empty"
        if not extent and not flagged:
            return "constant"
        if reading.kind == "date" and self.typed:
            reading = replace(reading, first_year=1920 + round(self.mean / DAYS_PER_YEAR))
        elif reading.kind == "number" and self.whole and min(self.count, extent) > FEW:
            counts_rows = self.distinct and extent < 1.5 * self.count
            if (counts_rows or is_id_name(reading.name)) and not wishes.forced:
                return "an identifier"
        return Number(reading, float(self.mean), float(self.spread) if extent else 0.0, flagged)


class TextTally:
    """Only in text is a word a missing value. A declared category is never merged."""

    def __init__(self, name: str, storage: str, keep_case: bool) -> None:
        self.name, self.storage, self.keep_case = name, storage, keep_case
        self.spellings: Counter = Counter()
        self.classes: dict[str | None, Counter] = {}  # of the first spellings
        self.numeric = False

    def add(self, texts: Texts, rows: np.ndarray | slice, y: np.ndarray | None = None) -> None:
        self.numeric = texts.numeric
        if len(self.spellings) > MAX_CATEGORIES:  # the column will be left out or refused
            return
        self.spellings.update(texts.counts(rows))
        if y is not None and len(self.spellings) <= MAX_CATEGORIES // 10:
            size = int(y.max(initial=0)) + 1
            pairs = texts.codes[rows] * np.int64(size) + y[rows]
            for pair, count in zip(*(part.tolist() for part in np.unique_counts(pairs))):
                code, label = divmod(pair, size)
                self.classes.setdefault(texts.spellings[code], Counter())[label] += count

    def groups(self) -> list[Counter]:
        """Each category's spellings, in order: numbers, then words, then None for the missing."""
        found: dict[str | None, Counter] = {}
        for text, count in sorted(self.spellings.items(), key=lambda item: item[0] or ""):
            if text is None or (self.storage == "text" and is_missing(text)):
                found.setdefault(None, Counter())[None] += count
            else:
                declared = self.storage == "category"
                key = tidy(text) if declared else category_key(text, self.keep_case)
                found.setdefault(key, Counter())[tidy(text)] += count
        return [found[key] for key in sorted(found, key=_order)]

    def feature(self, wishes: Wishes) -> Feature | str:
        groups = self.groups()
        doubtful = [group for group in groups if len(group) > 1]
        classes: dict[str, Counter] = {}
        for text, counts in self.classes.items() if doubtful else ():
            classes.setdefault(tidy(text or ""), Counter()).update(counts)
        levels: dict[str | None, int] = {}
        for group in groups:
            tables = [classes.get(text, Counter()) for text in group]
            apart = len(group) > 1 and _differ(tables, len(doubtful))
            levels |= dict(group.most_common()) if apart else {commonest(group): group.total()}
        if len(levels) < 2:
            return "empty" if set(levels) <= {None} else "constant"
        present = sum(levels.values()) - levels.get(None, 0)
        mostly_distinct = len(levels) > max(FEW, present / 2) or len(levels) == present > 5
        if mostly_distinct and not wishes.forced:
            words = sum(len(level.split()) for level in levels if level) / len(levels)
            return "free text" if words > 3 else "an identifier"
        if len(self.spellings) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {self.name!r} has more than {MAX_CATEGORIES:,} categories, which is the "
                "limit. Leave it out with --drop."
            )
        category = Category(self.name, [*levels], self.keep_case, wishes.reference, self.numeric)
        category = _pooled(category, levels, wishes.pool)
        return category if len(category.levels) > 1 else "constant once rare levels are pooled"


def commonest(spellings: Counter) -> str:
    return spellings.most_common(1)[0][0]


def _differ(classes: list[Counter], n_tests: int) -> bool:
    """Whether the classes of some spellings clearly differ, by a G-test."""
    from scipy.special import chdtrc, xlogy

    classes = [counts for counts in classes if counts.total() >= FEWEST_COMPARED]
    seen = set().union(*classes)
    if len(classes) < 2 or len(seen) < 2:
        return False
    table = np.array([[counts[c] for c in seen] for counts in classes])
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    freedom = (len(classes) - 1) * (len(seen) - 1)
    return chdtrc(freedom, 2 * xlogy(table, table / expected).sum()) < CHANCE / n_tests


def _pooled(category: Category, rows: dict[str | None, int], fewest: int) -> Category:
    """Rare levels join the missing values, or make a level, or if too rare join the commonest.

    Apart, they would leave columns that are missing together differing in a few rows alone, and
    those rows would separate the classes.
    """
    rare, kept = ([level for level in rows if (rows[level] < fewest) == b] for b in (True, False))
    if not rare:
        return category
    if None in kept:
        pool = None
    elif sum(rows[level] for level in rare) >= fewest or not kept:
        pool, kept = POOLED_LEVEL, [*dict.fromkeys([*kept, POOLED_LEVEL])]
    else:
        pool = max(kept, key=rows.__getitem__)
    return replace(category, levels=kept, pooled=rare, pool=kept.index(pool))


class MatrixTally:
    def __init__(self, name: str) -> None:
        self.name, self.base, self.indices, self.largest = name, 1, np.zeros(0, int), np.zeros(0)

    def add(self, x: Matrix, rows: np.ndarray, y: np.ndarray) -> None:
        if x.shape[1] > MAX_INDEX:
            raise ValueError(f"The index {x.shape[1] - 1:,} is past the limit of {MAX_INDEX:,}.")
        self.base, self.stop = min(self.base, x.indices.min(initial=1).item()), x.shape[1]
        x, before = x[rows], self.largest
        self.indices, places = np.unique(np.r_[self.indices, x.indices], return_inverse=True)
        self.largest = np.zeros(len(self.indices))
        np.fmax.at(self.largest, places, np.r_[before, np.abs(x.data)])

    def feature(self, wishes: Wishes) -> Feature | str:
        """Unused indices keep their place, as pixels must, unless they are most of a wide row."""
        if not self.largest.any():
            return "empty"
        compact = self.stop > 4 * len(self.indices) + 10_000
        indices = self.indices if compact else np.arange(self.base, self.stop)
        scale, usable = np.ones(len(indices)), (self.largest > 0) & np.isfinite(self.largest)
        scale[np.searchsorted(indices, self.indices[usable])] = self.largest[usable]
        return Indexed(self.name, self.base, indices, scale)


Tally = NumberTally | TextTally | MatrixTally


def _order(key: str | None) -> tuple:
    number = parse_number(key or "", "point")
    return (
        key is None,
        math.isnan(number),
        0 if math.isnan(number) else number,
        (key or "").casefold(),
        key,
    )
