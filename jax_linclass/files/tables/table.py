"""What every source looks like once it is open: named, typed columns, read a batch at a time."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from jax_linclass.files.tables.cells import Stored
from jax_linclass.files.tables.values import name_key

MAX_COLUMNS = 50_000
ONE_OF = re.compile(r"(.*) \(([1-9]\d*) of (\d+)\)")  # among columns of one name

# "text" is a cell of a text file, which has no type. The others are the source's own types.
Storage = Literal["text", "string", "category", "number", "date", "matrix", "other"]
Scan = Callable[[Sequence[int], int], Iterator[list[Stored]]]


@dataclass(frozen=True)
class Table:
    names: list[str]
    storage: list[Storage]
    n_rows: int
    scan: Scan  # the columns at some places, in batches of at most so many rows
    named: bool = True  # whether the source gave the names; if not, they stand for positions
    index: frozenset[int] = frozenset()  # the places of row labels
    nameless: frozenset[int] = frozenset()  # the places that a header leaves blank
    orders: Mapping[int, list[str]] = field(default_factory=dict)  # of levels, where declared
    vectors: Mapping[str, int] = field(default_factory=dict)  # the widths of x1, x2, ...
    target: str | None = None  # where the format has a usual one
    semicolons: bool = False  # which come with decimal commas as often as not
    source: str = ""  # for messages

    def __post_init__(self) -> None:
        check_width(len(self.names))

    def without(self, rows: Iterable[int]) -> "Table":
        kept = np.ones(self.n_rows, bool)
        kept[list(rows)] = False

        def scan(places: Sequence[int], size: int) -> Iterator[list[Stored]]:
            start = 0
            for columns in self.scan(places, size):
                here = kept[start : (start := start + len(columns[0]))]
                yield columns if here.all() else [c.take(np.flatnonzero(here)) for c in columns]

        return replace(self, n_rows=int(kept.sum()), scan=scan)

    def find(self, name: str) -> int | None:
        """The place of a column, whatever its letter case."""
        places = self._places.get(name_key(name), [])
        if not places and (found := ONE_OF.fullmatch(name)):
            places = self._places.get(name_key(found[1]), [])
            return places[int(found[2]) - 1] if len(places) == int(found[3]) else None
        if len(places) > 1:
            places = [place for place in places if self.names[place] == name]
            if len(places) != 1:
                raise ValueError(f"{self.source} has several columns named {name!r}. Rename them.")
        return places[0] if places else None

    def with_own_names(self, used: Collection[int]) -> "Table":
        """So that each used column can be found in another file. Only one may share a name."""
        names = [*self.names]
        for place in used:
            namesakes = self._places[name_key(names[place])]
            twins = [other for other in namesakes if self.names[other] == names[place]]
            if any(other != place and other in used for other in twins):
                raise ValueError(
                    f"{self.source} has several columns named {names[place]!r}. Rename them, or "
                    f"--drop all but one by their numbers: {', '.join(str(i + 1) for i in twins)}."
                )
            if len(twins) > 1:
                names[place] += f" ({namesakes.index(place) + 1} of {len(namesakes)})"
        return replace(self, names=names)

    def pick(self, name: str) -> int:
        """The place of a column that a user gave by its name or its number from 1."""
        place = self.find(name := str(name))
        if place is None and name.isdecimal() and 1 <= int(name) <= len(self.names):
            place = int(name) - 1
        if place is None:
            hint = "" if self.named else " With no header, give a column by its number from 1."
            raise ValueError(
                f"{self.source} has no column {name!r}. It has {listed(self.names)}.{hint}"
            )
        return place

    def pick_all(self, names: Iterable[str]) -> set[int]:
        """As `pick`. A column of vectors stands for all its entries."""

        def entries(name: str) -> list[str]:
            return [f"{name}{i + 1}" for i in range(self.vectors.get(name, 0))] or [name]

        return {self.pick(entry) for name in names for entry in entries(name)}

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(place)
        return places


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "The LIBSVM format takes wider data"
        )


def listed(texts: Iterable[str], most: int = 12) -> str:
    texts = list(texts)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(repr(text[:60]) for text in texts[:most]) + more
