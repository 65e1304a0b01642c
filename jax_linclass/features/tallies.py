"""Learning each column's encoding from some of its rows, or why the column is of no use."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np

from jax_linclass.features.columns import Column, Texts
from jax_linclass.features.encoding import Category, Feature, Indexed, Number
from jax_linclass.tables.values import category_key, name_key, parse_number, tidy

MAX_CATEGORIES = 200_000  # in one column
MAX_FEATURES = 20_000_000  # after encoding
FEW = 20  # so few distinct values say nothing about being identifiers
ID_NAME = re.compile(r"(.*\W)?(id|uuid)|index|row\W?(names?|number)|unnamed: 0")


class NumberTally:
    def __init__(self, column: Column) -> None:
        self.column, self.n_rows, self.count = column, 0, 0
        self.mean, self.spread, self.low, self.high = 0.0, 0.0, math.inf, -math.inf
        self.whole, self.distinct = True, True

    def add(self, values: np.ndarray, rows: np.ndarray) -> None:
        values = values[rows]
        self.n_rows += len(values)
        if not len(values := values[~np.isnan(values)]):
            return
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        unit = max(abs(self.low), abs(self.high)) or 1.0  # so that no square overflows
        self.count += len(values)
        share, step = len(values) / self.count, (values / unit).mean() * unit - self.mean
        self.mean += share * step
        own = (values / unit).std() * unit
        self.spread = math.hypot(
            self.spread * (1 - share) ** 0.5, own * share**0.5, step * (share * (1 - share)) ** 0.5
        )
        self.whole = self.whole and bool((values % 1 == 0).all())
        self.distinct = self.distinct and self.whole and len(np.unique(values)) > 0.95 * len(values)

    def feature(self, forced: bool, reference: bool) -> Feature | str:
        column, flagged = self.column, self.count < self.n_rows
        if not self.count:
            return "empty"
        if self.low == self.high and not flagged:
            return "constant"
        extent = self.high - self.low
        if self.whole and min(self.count, extent) > FEW and column.kind == "number" and not forced:
            counts_rows = self.distinct and extent < 1.5 * self.count
            if counts_rows or ID_NAME.fullmatch(name_key(re.sub("(?<=[a-z])I", " I", column.name))):
                return "an identifier"
        spread = float(self.spread) if self.low < self.high else 0.0
        return Number(
            column.name, column.kind, float(self.mean), spread, flagged, column.style, column.unit
        )


class TextTally:
    def __init__(self, name: str, keep_case: bool) -> None:
        self.name, self.keep_case = name, keep_case
        self.spellings: Counter = Counter()

    def add(self, texts: Texts, rows: Any) -> None:
        if len(self.spellings) <= MAX_CATEGORIES:  # past that, the column is left out or refused
            counts = np.bincount(texts.codes[rows]).tolist()
            self.spellings.update({text: n for text, n in zip(texts.spellings, counts) if n})

    def levels(self) -> dict[str | None, Counter]:
        """Each category's spellings, in order: numbers, then words, then what is missing."""
        found: dict[str | None, Counter] = {}
        for text, count in sorted(self.spellings.items()):
            found.setdefault(category_key(text, self.keep_case), Counter())[tidy(text)] += count
        return {key: found[key] for key in sorted(found, key=_order)}

    def feature(self, forced: bool, reference: bool) -> Feature | str:
        levels = self.levels()
        if len(levels) < 2:
            return "empty" if set(levels) <= {None} else "constant"
        present = sum(spellings.total() for key, spellings in levels.items() if key is not None)
        mostly_distinct = len(levels) > max(FEW, present / 2) or len(levels) == present > 5
        if mostly_distinct and not forced:
            words = sum(len(key.split()) for key in levels if key) / len(levels)
            return "free text" if words > 3 else "an identifier"
        if len(self.spellings) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {self.name!r} has more than {MAX_CATEGORIES:,} categories, which is the "
                "limit. Leave it out with --drop."
            )
        shown = [key and spellings.most_common(1)[0][0] for key, spellings in levels.items()]
        return Category(self.name, shown, self.keep_case, reference)


class MatrixTally:
    def __init__(self, name: str) -> None:
        self.name, self.base, self.largest = name, 1, np.zeros(0)

    def add(self, x: Any, rows: np.ndarray) -> None:
        if x.shape[1] > MAX_FEATURES:
            raise ValueError(f"The index {x.shape[1] - 1:,} is past the limit of {MAX_FEATURES:,}.")
        if not len(self.largest):
            self.largest = np.zeros(x.shape[1])
        if (x.indices == 0).any():
            self.base = 0
        x = x[rows]
        np.fmax.at(self.largest, x.indices, np.abs(x.data))

    def feature(self, forced: bool, reference: bool) -> Feature | str:
        if not self.largest.any():
            return "empty"
        usable = (self.largest > 0) & np.isfinite(self.largest)
        return Indexed(self.name, self.base, np.where(usable, self.largest, 1)[self.base :])


Tally = NumberTally | TextTally | MatrixTally


def new_tally(column: Column, keep_case: bool) -> Tally:
    if column.kind == "text":
        return TextTally(column.name, keep_case)
    return MatrixTally(column.name) if column.kind == "matrix" else NumberTally(column)


def _order(key: str | None) -> tuple:
    number = parse_number(key or "", "point")
    return key is None, math.isnan(number), 0 if math.isnan(number) else number, key or ""
