"""What every kind of data file looks like once it is open."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jax_linclass.tables.values import name_key

MAX_COLUMNS = 50_000


@dataclass
class Table:
    path: Path
    names: list[str]
    n_rows: int
    named: bool  # whether the file gave the names; if not, they stand for positions

    def __post_init__(self) -> None:
        check_width(self.path, len(self.names))
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            self._places.setdefault(name_key(name), []).append(place)

    def plain_columns(self) -> list[bool]:
        """Whether each column holds nothing but plainly written numbers and missing values."""
        raise NotImplementedError

    def holds_numbers(self, column: int) -> bool:
        """Whether the file stores the column as numbers, not as text."""
        raise NotImplementedError

    def common_values(self, column: int) -> list[tuple[str, int]]:
        """The column's commonest values as text, with their counts."""
        raise NotImplementedError

    def read(self, columns: list[tuple[int, bool]], start: int, stop: int) -> list[Any]:
        """Some rows of each (column, plain): floats with NaN if plain, and otherwise strings."""
        raise NotImplementedError

    def find(self, name: str) -> int | None:
        """The place of a column, whatever its letter case."""
        places = self._places.get(name_key(name), [])
        if len(places) > 1:
            places = [place for place in places if self.names[place] == name]
            if len(places) != 1:
                raise ValueError(f"{self.path} has several columns named {name!r}. Rename them.")
        return places[0] if places else None

    def pick(self, name: str) -> int:
        """The place of a column that a user gave by its name or its number from 1."""
        place = self.find(name)
        if place is None and name.isdecimal() and 1 <= int(name) <= len(self.names):
            place = int(name) - 1
        if place is None:
            hint = "" if self.named else " With no header, give a column by its number from 1."
            raise ValueError(
                f"{self.path} has no column {name!r}. It has {listed(self.names)}.{hint}"
            )
        return place


def check_width(path: Path, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "The LIBSVM format takes wider data."
        )


def listed(texts: Any, most: int = 12) -> str:
    texts = list(texts)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(repr(text[:60]) for text in texts[:most]) + more
