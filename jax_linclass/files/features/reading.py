"""How a cell becomes a number. A model stores this, and applies it to each cell on its own."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from jax_linclass.choices import DateOrder, DecimalMark
from jax_linclass.files.tables import durations, values

STYLES: dict[str, tuple[str, ...]] = {"number": get_args(DecimalMark), "date": get_args(DateOrder)}


@dataclass(frozen=True)
class Reading:
    """`kind` is "number", or "date" for days since 1970."""

    name: str
    kind: str
    style: str | None = None  # for cells that can be read in several ways; None if none was shown
    unit: str = ""
    first_year: int = values.USUAL_FIRST_YEAR  # of the hundred that two digits stand for
    bounds: bool = False  # whether "90+" and "<5" stand for 90 and 5
    strays: tuple[str, ...] = ()  # what could not be read in training
    clock: str | None = None  # for times and durations, what the 12 in 12:30 counts

    def parse(self, text: str) -> float:
        """NaN if it cannot be read."""
        if self.style and not math.isnan(value := self.parse_as(text, self.style)):
            return value
        found = self.readings(text)
        if len(set(found.values())) > 1 and not self.is_plain(text):
            raise self.question(text)
        return next(iter(found.values()), math.nan)

    def parse_as(self, text: str, style: str) -> float:
        if self.kind == "date":
            return values.parse_date(text, style, self.first_year)
        if self.clock:
            return durations.parse_duration(text, self.clock)
        bare, unit = values.split_unit(values.without_bound(text) if self.bounds else text)
        if not self.accepts(unit):
            return math.nan
        return values.parse_number(values.BOOLEANS.get(bare, bare), style)

    def readings(self, text: str) -> dict[str, float]:
        found = ((style, self.parse_as(text, style)) for style in STYLES[self.kind])
        return {style: value for style, value in found if not math.isnan(value)}

    def accepts(self, unit: str) -> bool:
        own = values.singular(self.unit)
        return unit in ("", own) or (not self.unit and values.is_implied(unit, self.name))

    def check_percentages(self, texts: Iterable[str]) -> None:
        if self.unit == "%" and (share := next(filter(values.may_be_a_share, texts), None)):
            raise ValueError(
                f"Column {self.name!r} is in percent, so {share!r} may be a share or a percentage. "
                "Write it with its % sign, as saving a workbook as CSV does."
            )

    def is_plain(self, text: str) -> bool:
        """ "7.500" is seven and a half until something shows otherwise."""
        return self.kind == "number" and "," not in text

    def question(self, text: str) -> ValueError:
        option = "--dates" if self.kind == "date" else "--decimal"
        answers = " or ".join(f"{option} {style}" for style in self.readings(text))
        return ValueError(
            f"In column {self.name!r}, {text!r} can be read in more than one way. Add {answers}."
        )
