"""How a file is written, and how to tell the user what was made of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from jax_linclass.choices import DateOrder, DecimalMark, OddRows

Notify = Callable[[str], None]  # is told whatever was skipped, merged or not understood


def ignore(note: str) -> None:
    """A `Notify` that tells no one."""


@dataclass(frozen=True)
class Format:
    """How a file is written. Whatever is None is worked out, or asked for if ambiguous.

    Attributes:
        quotes: whether a quote mark at the start of a field opens a quoted field.
        odd_rows: what to do with rows that look like units, totals or another header.
        sheet: of a workbook, by its name or its number from 1.
    """

    encoding: str | None = None
    header: bool | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    quotes: bool | None = None
    odd_rows: OddRows | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name, kind in (("decimal", DecimalMark), ("dates", DateOrder), ("odd_rows", OddRows)):
            if getattr(self, name) not in (None, *get_args(kind)):
                raise ValueError(f"{name} must be one of {get_args(kind)} or None.")
