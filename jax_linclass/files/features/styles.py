"""Settling how a file writes its decimals and dates, or asking."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from jax_linclass.files.features.reading import STYLES, Reading
from jax_linclass.files.tables import values
from jax_linclass.files.tables.format import Format

ALL_DAYS, FEW_YEARS = 28, 14


class _Evidence(NamedTuple):
    fitting: set[str]  # the styles under which every readable cell can be read
    doubtful: list[str]  # cells that those, or failing them any styles, read differently
    ambiguous: list[str]  # cells that any styles read differently


def settle(
    readings: list[Reading], samples: list[Counter], form: Format, semicolons: bool, trained: bool
) -> list[Reading]:
    """With the styles to read this file in. A cell is never read otherwise than it would be on its
    own in a `trained` column: if its neighbours suggest that, the user is asked."""
    found = [_evidence(reading, sample, form) for reading, sample in zip(readings, samples)]
    shown: dict[str, set] = {kind: set() for kind in STYLES}
    surprises: dict[str, set] = {kind: set() for kind in STYLES}
    for reading, (fitting, _, _) in zip(readings, found):
        if len(fitting) == 1:
            shown[reading.kind] |= fitting
            surprises[reading.kind] |= fitting - {reading.style or "point"}

    def style(reading: Reading, evidence: _Evidence) -> str | None:
        (fitting, doubtful, ambiguous), kind = evidence, reading.kind
        if chosen := form.dates if kind == "date" else form.decimal:
            return chosen if chosen in fitting or len(fitting) != 1 or trained else min(fitting)
        plain = "point" if any(map(reading.is_plain, ambiguous)) else None
        if trained and (usual := reading.style or plain):
            elsewhere = len(fitting) > 1 and surprises[kind] & fitting - {usual}
            if ambiguous and (usual not in fitting or elsewhere):
                raise reading.question(ambiguous[0])
            return reading.style
        agreed = fitting & shown[kind] if len(fitting) > 1 else fitting
        if len(agreed) == 1:  # bare decimal points say nothing of what a comma would mean
            telling = agreed != {"point"} or "comma" in shown[kind] or ambiguous
            return min(agreed) if telling else None
        if doubtful and (not plain or semicolons or "comma" in shown[kind] or not fitting):
            raise reading.question(doubtful[0])
        return min(fitting) if ambiguous and not doubtful else None

    return [replace(r, style=style(r, evidence)) for r, evidence in zip(readings, found)]


def _evidence(reading: Reading, sample: Counter, form: Format) -> _Evidence:
    cells = {text: found for text in sample if (found := reading.readings(text))}
    styles = set(STYLES[reading.kind])

    def differing(among: set[str]) -> list[str]:
        return [text for text, found in cells.items() if len({*map(found.get, among)} - {None}) > 1]

    fitting, ambiguous = styles.intersection(*cells.values()), differing(styles)
    dotted = ambiguous and all("." in text.strip()[:3] for text in ambiguous)
    if "day-first" in fitting and dotted and not form.dates:
        fitting = {"day-first"}  # as nearly all who write dots mean it
    if "year-first" in fitting and len(fitting) > 1:
        fitting = _by_their_days(fitting, [*cells])
    return _Evidence(fitting, differing(fitting or styles), ambiguous)


def _by_their_days(orders: set[str], dates: list[str]) -> set[str]:
    """In 24/03/31, the field that takes every day of a month and not a few values is the day."""
    fields = [found for text in dates if (found := values.date_fields(text, "year-first"))]
    years, days = ({found[place] for found in fields} for place in (0, 2))
    if all(len(str(year)) == 4 for year in years):
        return orders
    if len(days) >= ALL_DAYS and len(years) <= FEW_YEARS and "month-first" not in orders:
        return {"year-first"}
    return orders - {"year-first"} if len(years) >= ALL_DAYS and len(days) <= FEW_YEARS else orders
