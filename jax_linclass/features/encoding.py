"""How columns become features. A model stores this, so that new rows are encoded the same way."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from jax_linclass.features.columns import Texts
from jax_linclass.tables.values import category_key

MISSING_LEVEL = "(missing)"


@dataclass
class Number:
    """(value - mean) / spread. A missing value is the mean and, if `flagged`, a 1 beside it."""

    name: str
    kind: str  # "number", or "date" in days since 1970
    mean: float
    spread: float  # 0 if only the flag varies
    flagged: bool
    style: str | None = None
    unit: str = ""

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

    def encode(self, values: np.ndarray, unseen: Counter) -> np.ndarray:
        missing = np.isnan(values)
        parts = [np.where(missing, 0, (values - self.mean) / self.spread)] if self.spread else []
        return np.array(parts + [missing] * self.flagged, np.float64).T

    def describe(self) -> str:
        what = "date, as days" if self.kind == "date" else "number"
        what += f" in {self.unit}" if self.unit else ""
        if not self.spread:
            return "constant where present; missing values flagged"
        return f"{what}, standardised" + "; missing values imputed and flagged" * self.flagged


@dataclass
class Category:
    """One feature per level. With a `reference`, that level is all zeros, as any unseen one is."""

    kind: ClassVar[str] = "text"
    name: str
    levels: list[str | None]  # None is the level of missing values
    keep_case: bool = False
    reference: bool = False

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={level or MISSING_LEVEL}" for level in self.levels[self.reference :]]

    @property
    def width(self) -> int:
        return len(self.levels) - self.reference

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self.width), np.ones(self.width)

    def codes(self, texts: Texts, unknown: int = -1) -> np.ndarray:
        return texts.map(lambda t: self._places.get(category_key(t, self.keep_case), unknown), int)

    def encode(self, texts: Texts, unseen: Counter) -> sparse.csr_array:
        codes = self.codes(texts)
        unseen[self.name] += int((codes < 0).sum())
        kept = codes >= self.reference
        parts = np.ones(kept.sum()), codes[kept] - self.reference, np.r_[0, np.cumsum(kept)]
        return sparse.csr_array(parts, shape=(len(codes), self.width))

    def describe(self) -> str:
        against = f", against {self.levels[0]}" * self.reference
        missing = "; missing is one of them" * (None in self.levels)
        return f"{len(self.levels):,} categories, one-hot{against}{missing}"

    @cached_property
    def _places(self) -> dict[str | None, int]:
        return {
            level and category_key(level, self.keep_case): i for i, level in enumerate(self.levels)
        }


@dataclass
class Indexed:
    """The features of a LIBSVM file, numbered from `base` and divided by their largest size."""

    kind: ClassVar[str] = "matrix"
    name: str
    base: int
    scale: np.ndarray = field(repr=False)

    @property
    def terms(self) -> list[str]:
        return [str(index) for index in range(self.base, self.base + self.width)]

    @property
    def width(self) -> int:
        return len(self.scale)

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self.width), self.scale

    def encode(self, x: sparse.csr_array, unseen: Counter) -> sparse.csr_array:
        entries = x.tocoo()
        if (entries.col < self.base).any():
            raise ValueError("The file has the index 0, but the model's indices start at 1.")
        known = entries.col < self.base + self.width
        unseen[self.name] += int((~known).sum())
        rows, columns = entries.row[known], entries.col[known] - self.base
        values = entries.data[known] / self.scale[columns]
        return sparse.csr_array((values, (rows, columns)), shape=(x.shape[0], self.width))

    def describe(self) -> str:
        return f"indices {self.base} to {self.base + self.width - 1}, scaled to at most 1"


Feature = Number | Category | Indexed


def is_sparse(features: list[Feature]) -> bool:
    """Whether most of a wide row is zeros."""
    wide = sum(feature.width for feature in features) > 200 + 4 * len(features)
    return wide or any(isinstance(feature, Indexed) for feature in features)


def encode(features: list[Feature], values: list[Any], unseen: Counter) -> Any:
    """Some rows as x (n, d). Values that training never saw are counted in `unseen`."""
    parts: list[Any] = [feature.encode(part, unseen) for feature, part in zip(features, values)]
    if is_sparse(features):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.vstack([(part.toarray() if sparse.issparse(part) else part).T for part in parts]).T
