"""How columns become features. A model stores this, so that new rows are encoded the same way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from jax_linclass.files.features.columns import Strays, Values, count_strays
from jax_linclass.files.features.reading import Reading
from jax_linclass.files.tables.cells import Texts
from jax_linclass.files.tables.values import category_key, exact_number, is_missing, tidy
from jax_linclass.inputs.batch import Matrix

MISSING_LEVEL, EMPTY_LEVEL, POOLED_LEVEL = "(missing)", "(empty)", "(other)"
UNSEEN = -1


@dataclass(frozen=True)
class Number:
    """(value - mean) / spread. A missing value is the mean and, if `flagged`, a 1 beside it."""

    reading: Reading
    mean: float
    spread: float  # 0 if only the flag varies
    flagged: bool

    @property
    def name(self) -> str:
        return self.reading.name

    @property
    def terms(self) -> list[str]:
        return [self.name] * (self.spread > 0) + [f"{self.name}={MISSING_LEVEL}"] * self.flagged

    @property
    def width(self) -> int:
        return (self.spread > 0) + self.flagged

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """What is subtracted from each term, and what it is then divided by."""
        kept = [self.spread > 0, self.flagged]
        return np.array([self.mean, 0])[kept], np.array([self.spread, 1])[kept]

    def encode(self, values: np.ndarray, unseen: Strays) -> np.ndarray:
        missing = np.isnan(values)
        parts = [np.where(missing, 0, (values - self.mean) / self.spread)] if self.spread else []
        return np.array(parts + [missing] * self.flagged, np.float64).T

    def describe(self) -> str:
        if not self.spread:
            return "constant where present; missing values flagged"
        what = "date, as days" if self.reading.kind == "date" else "number"
        what += f" in {self.reading.unit}" if self.reading.unit else ""
        what = "time or duration, as days" if self.reading.clock else what
        bounds = "; bounds such as 90+ read as their number" * self.reading.bounds
        return (
            f"{what}, standardised{bounds}" + "; missing values imputed and flagged" * self.flagged
        )


@dataclass(frozen=True)
class Category:
    """One feature per level. With a `reference`, the first is all zeros, as any unseen one is."""

    reading: ClassVar[None] = None
    name: str
    levels: Sequence[str | None]  # None is the level of missing values
    keep_case: bool = False
    reference: bool = False
    numeric: bool = False  # whether levels are equal as numbers are, so that 42 is 042
    pooled: Sequence[str | None] = ()  # rare values, which all count as the level at `pool`
    pool: int = 0

    @property
    def labels(self) -> list[str]:
        missing = (
            "(missing or rare)" if self.pooled and self.levels[self.pool] is None else MISSING_LEVEL
        )
        return [missing if text is None else text or EMPTY_LEVEL for text in self.levels]

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={label}" for label in self.labels[self.reference :]]

    @property
    def width(self) -> int:
        return len(self.levels) - self.reference

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self.width), np.ones(self.width)

    def code(self, text: str | None, numeric: bool = False) -> int:
        """The level that is spelt the same, or else nearly so. A `numeric` cell has no spelling."""
        exact, by_key, by_value = self._places
        if text is not None:
            if (place := exact.get(tidy(text))) is not None:
                return place
            if (place := by_key.get(category_key(text, self.keep_case))) is not None:
                return place
            if not is_missing(text):
                return (
                    by_value.get(exact_number(text), UNSEEN) if numeric or self.numeric else UNSEEN
                )
        return exact.get(None, UNSEEN)

    def codes(self, texts: Texts) -> np.ndarray:
        return texts.map(lambda text: self.code(text, texts.numeric), int)

    def encode(self, texts: Texts, unseen: Strays) -> sparse.csr_array:
        codes = self.codes(texts)
        counts = texts.counts(codes == UNSEEN).items()
        count_strays(unseen, self.name, {text or MISSING_LEVEL: count for text, count in counts})
        kept = codes >= self.reference
        parts = np.ones(kept.sum()), codes[kept] - self.reference, np.r_[0, np.cumsum(kept)]
        return sparse.csr_array(parts, shape=(len(codes), self.width))

    def describe(self) -> str:
        against = f", against {self.labels[0]}" * self.reference
        missing = "; missing is one of them" * (None in self.levels)
        pooled = f"; {len(self.pooled):,} rare pooled in {self.labels[self.pool]}" * bool(
            self.pooled
        )
        return f"{len(self.levels):,} categories, one-hot{against}{missing}{pooled}"

    @cached_property
    def _places(self) -> tuple[dict, dict, dict]:
        exact = dict.fromkeys(self.pooled, self.pool) | {t: i for i, t in enumerate(self.levels)}
        by_key: dict = {}
        by_value: dict = {}
        for text, place in exact.items():
            if text is not None:
                by_key.setdefault(category_key(text, self.keep_case), place)
                if (value := exact_number(text)) is not None:
                    by_value[value] = UNSEEN if value in by_value else place
        return exact, by_key, by_value


@dataclass(frozen=True)
class Indexed:
    """The features of a LIBSVM file at some `indices`, divided by their largest size."""

    reading: ClassVar[None] = None
    name: str
    base: int
    indices: np.ndarray = field(repr=False)  # ascending
    scale: np.ndarray = field(repr=False)

    @property
    def terms(self) -> list[str]:
        return [*map(str, self.indices.tolist())]

    @property
    def width(self) -> int:
        return len(self.scale)

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self.width), self.scale

    def encode(self, x: sparse.csr_array, unseen: Strays) -> sparse.csr_array:
        entries = x.tocoo()
        if (entries.col < self.base).any():
            raise ValueError("The file has the index 0, but the model's indices start at 1.")
        places = np.searchsorted(self.indices, entries.col).clip(max=self.width - 1)
        known = self.indices[places] == entries.col
        count_strays(unseen, self.name, Counter(map(str, entries.col[~known].tolist())))
        rows, places = entries.row[known], places[known]
        values = entries.data[known] / self.scale[places]
        return sparse.csr_array((values, (rows, places)), shape=(x.shape[0], self.width))

    def describe(self) -> str:
        extent = f"from {self.indices[0]} to {self.indices[-1]}"
        return f"{self.width:,} indices {extent}, scaled to at most 1"


Feature = Number | Category | Indexed


def dense_width(features: Sequence[Feature]) -> int:
    """0 if rows are sparse, as they are when most of a wide row is zeros."""
    width = sum(feature.width for feature in features)
    indexed = any(isinstance(feature, Indexed) for feature in features)
    return 0 if indexed or width > 200 + 4 * len(features) else width


def encode(features: Sequence[Feature], values: list[Values], unseen: Strays) -> Matrix:
    """Some rows as x (n, d). Values that training never saw are counted in `unseen`."""
    parts: list[Matrix] = [feature.encode(part, unseen) for feature, part in zip(features, values)]
    if not (width := dense_width(features)):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    x, start = np.zeros((width, parts[0].shape[0])), 0
    for part in parts:
        if sparse.issparse(part):
            x[start + part.indices, np.flatnonzero(np.diff(part.indptr))] = 1
        else:
            x[start : start + part.shape[1]] = part.T
        start += part.shape[1]
    return x.T
