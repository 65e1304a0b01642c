"""Learning each column's encoding from some of its rows, or why the column is of no use."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jax_linclass.files.features.encoding import POOLED_LEVEL, Category, Feature, Indexed, Number
from jax_linclass.files.features.kinds import FEW
from jax_linclass.files.features.reading import Reading
from jax_linclass.files.tables.arrays import MAX_INDEX
from jax_linclass.files.tables.cells import Texts
from jax_linclass.files.tables.table import Table
from jax_linclass.files.tables.values import (
    category_key,
    is_id_name,
    is_missing,
    parse_number,
    tidy,
)
from jax_linclass.inputs.batch import Matrix

MAX_CATEGORIES = 200_000  # in one column
FEWEST_COMPARED = 10  # rows of a spelling, for its classes to be compared with another's
CHANCE = 1e-5  # that spellings of one category have classes which differ so much
DAYS_PER_YEAR = 365.25
IDENTIFIER, REPEATED_IDENTIFIER = "an identifier", "an identifier that repeats"
STRAY_CELLS = "stray cells under no name"


class Wishes(NamedTuple):
    forced: bool = False  # whether the column is to be used even if it looks like an identifier
    reference: bool = False
    pool: int = 0  # levels with fewer rows are pooled
    nameless: bool = False


class NumberTally:
    def __init__(self, reading: Reading, typed: bool) -> None:
        self.reading, self.typed, self.n_rows, self.count = reading, typed, 0, 0
        self.mean, self.spread, self.low, self.high = 0.0, 0.0, math.inf, -math.inf
        self.whole, self.distinct, self.repeats = True, True, 0.0

    def add(self, values: np.ndarray, repeats: np.ndarray, y: np.ndarray) -> None:
        """`repeats` is how often each row counts, here and below, and may be a mask."""
        self.n_rows += int(np.count_nonzero(repeats))
        rows = (repeats > 0) & ~np.isnan(values)
        if not len(values := values[rows]):
            return
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        self.whole = self.whole and bool((values == np.floor(values)).all())
        self.distinct = self.distinct and self.whole and len(np.unique(values)) > 0.95 * len(values)
        unit = max(abs(self.low), abs(self.high)) or 1.0  # so that no square overflows
        values /= unit
        weights, added = None if repeats.dtype == bool else repeats[rows], repeats[rows].sum()
        self.count, self.repeats = self.count + len(values), self.repeats + added
        mean = np.average(values, weights=weights)
        share, step = added / self.repeats, mean * unit - self.mean
        self.mean += share * step
        own = np.average((values - mean) ** 2, weights=weights) ** 0.5 * unit
        self.spread = math.hypot(
            self.spread * (1 - share) ** 0.5, own * share**0.5, step * (share * (1 - share)) ** 0.5
        )

    def feature(self, wishes: Wishes) -> Feature | str:
        reading, flagged, extent = self.reading, self.count < self.n_rows, self.high - self.low
        if not self.count:
            return "empty"
        if not extent and not flagged:
            return "constant"
        if wishes.nameless and 2 * self.count < self.n_rows and not wishes.forced:
            return STRAY_CELLS
        if reading.kind == "date" and self.typed:
            reading = replace(reading, first_year=1920 + round(self.mean / DAYS_PER_YEAR))
        elif reading.kind == "number" and self.whole and min(self.count, extent) > FEW:
            counts_rows = self.distinct and extent < 1.5 * self.count
            if (counts_rows or is_id_name(reading.name)) and not wishes.forced:
                return IDENTIFIER if self.distinct else REPEATED_IDENTIFIER
        return Number(reading, float(self.mean), float(self.spread) if extent else 0.0, flagged)


class TextTally:
    """Only in text is a word a missing value. A declared category is never merged."""

    def __init__(self, table: Table, place: int, keep_case: bool) -> None:
        self.name, self.storage, self.keep_case = (
            table.names[place],
            table.storage[place],
            keep_case,
        )
        self.ranks: dict = {level: rank for rank, level in enumerate(table.orders.get(place, ()))}
        self.spellings: Counter = Counter()
        self.classes: dict[str | None, Counter] = {}  # of the first spellings
        self.numeric = False

    def add(
        self, texts: Texts, repeats: np.ndarray | None = None, y: np.ndarray | None = None
    ) -> None:
        self.numeric = texts.numeric
        if len(self.spellings) > MAX_CATEGORIES:  # the column will be left out or refused
            return
        self.spellings.update(texts.counts(repeats))
        if y is not None and len(self.spellings) <= MAX_CATEGORIES // 10:
            size = int(y.max(initial=0)) + 1
            pairs, places = np.unique_inverse(texts.codes * np.int64(size) + y.clip(0))
            for pair, count in zip(pairs.tolist(), np.bincount(places, repeats).tolist()):
                code, label = divmod(pair, size)
                if count:
                    self.classes.setdefault(texts.spellings[code], Counter())[label] += int(count)

    def groups(self) -> list[Counter]:
        """Each category's spellings, as declared, or else numbers, words and then the missing."""
        found: dict[str | None, Counter] = {}
        for text, count in sorted(self.spellings.items(), key=lambda item: item[0] or ""):
            if text is None or (self.storage == "text" and is_missing(text)):
                found.setdefault(None, Counter())[None] += count
            else:
                declared = self.storage == "category"
                key = tidy(text) if declared else category_key(text, self.keep_case)
                found.setdefault(key, Counter())[tidy(text)] += count
        return [
            found[key]
            for key in sorted(found, key=lambda key: (self.ranks.get(key, math.inf), _order(key)))
        ]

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
        if wishes.nameless and present < levels.get(None, 0) and not wishes.forced:
            return STRAY_CELLS
        mostly_distinct = len(levels) > max(FEW, present / 2) or len(levels) == present > 5
        if mostly_distinct and not wishes.forced:
            words = sum(len(level.split()) for level in levels if level) / len(levels)
            once = len(levels) > 0.95 * present
            return "free text" if words > 3 else IDENTIFIER if once else REPEATED_IDENTIFIER
        if is_id_name(self.name) and len(levels) > FEW and not wishes.forced:
            return REPEATED_IDENTIFIER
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
    """Rare levels make a level of their own. No other changes, so one alone stays as it is."""
    rare, kept = ([level for level in rows if (rows[level] < fewest) == b] for b in (True, False))
    if len(rare) < 2:
        return category
    pool = POOLED_LEVEL
    while pool in rows:
        pool = f"({pool})"
    return replace(category, levels=[*kept, pool], pooled=rare, pool=len(kept))


class MatrixTally:
    def __init__(self, name: str) -> None:
        self.name, self.base, self.indices, self.largest = name, 1, np.zeros(0, int), np.zeros(0)

    def add(self, x: Matrix, repeats: np.ndarray, y: np.ndarray) -> None:
        if x.shape[1] - 1 > MAX_INDEX:
            raise ValueError(f"The index {x.shape[1] - 1:,} is past the limit of {MAX_INDEX:,}.")
        self.base, self.stop = min(self.base, x.indices.min(initial=1).item()), x.shape[1]
        x, before = x[repeats > 0], self.largest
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
