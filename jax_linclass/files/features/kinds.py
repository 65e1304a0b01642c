"""Deciding, in training, whether a column of text holds numbers, dates or categories."""

import math
import re
from collections import Counter
from dataclasses import replace

import numpy as np

from jax_linclass.files.features.reading import STYLES, Reading
from jax_linclass.files.tables import durations, values
from jax_linclass.files.tables.table import listed

FEW = 20  # so few distinct values say nothing about being identifiers or quantities
MOST_UNITS = 3  # more words after numbers are no units, as in addresses
STRAY_SHARE = 0.05  # of the rows
PAIR = re.compile(r"([1-9]\d?),([1-9]\d?)")
LEADING_ZERO = r"^\s*0\d"
LETTERED = re.compile(r"[^\W\d_]{1,3}[ -]?\d")
LAST_YEAR = 2049  # that two digits stand for, if nothing else tells the century


def decide_kind(name: str, sample: Counter, typed: bool, forced: bool) -> Reading | None:
    """None for categories. `typed` text was stored as text on purpose, and `forced` is numbers."""
    gaps, sample = any(text and values.is_missing(text) for text in sample), present(sample)
    few = len(sample) <= min(FEW, sample.total() / 3)
    times = {text for text in sample if not math.isnan(durations.parse_duration(text, "hours"))}
    if _mostly(times, sample) and any(math.isnan(values.loose_number(text)) for text in times):
        clock = durations.clock_of([*times])
        return None if few and not forced else Reading(name, "number", unit="day", clock=clock)
    unit, clash = _unit(name, sample, forced)
    bounded = [text for text in sample if values.without_bound(text) != text.strip()]
    number = Reading(name, "number", unit=unit, bounds=bool(bounded))
    if clash and (forced or not few or all(map(values.CURRENCY.fullmatch, clash))):
        raise ValueError(
            f"Column {name!r} mixes the units or currencies {listed(clash)}. Convert it to one, "
            "or name it in --drop or --categories."
        )
    number.check_percentages(sample)
    if forced:
        return number
    read = {t for t in sample if values.folded(t) not in values.BOOLEANS and number.readings(t)}
    if _mostly(read, sample) and not clash:
        coded = _are_codes(read, sample, typed, few, gaps or len(read) < len(sample)) or (
            few and bounded
        )
        return None if coded else number
    date = Reading(name, "date")
    return date if _mostly({text for text in sample if date.readings(text)}, sample) else None


def present(counts: dict) -> Counter:
    return Counter({text: count for text, count in counts.items() if not values.is_missing(text)})


def _mostly(read: set[str], sample: Counter) -> bool:
    """A few stray words do not make a column text, however often they occur."""
    rows = sum(sample[text] for text in read)
    return bool(read) and (rows >= 0.8 * sample.total() or 3 * len(read) >= 2 * len(sample))


def _are_codes(read: set[str], sample: Counter, typed: bool, few: bool, gaps: bool) -> bool:
    """Whether reading them as numbers would merge values or blank them, as with 042 or V30."""
    strays = [text for text in sample if text not in read and re.search(r"\d", text)]
    whole = all(text.strip().isdecimal() for text in read)
    padded = any(re.match(LEADING_ZERO, text) for text in read)
    bare = all(values.exact_number(text) is not None for text in read)
    return (
        (padded and (whole or bool(strays) or few))
        or (bool(strays) and few)
        or len(strays) > max(3, len(sample) / 10)
        or sum(bool(LETTERED.match(text.strip())) for text in strays) > 2
        or (typed and bare and (few or (whole and not gaps)))
    )


def check_not_lists(name: str, sample: Counter) -> None:
    """A survey writes 1,2 where the boxes 1 and 2 were ticked."""
    texts = [text.strip() for text in sample]
    pairs = [found.groups() for text in texts if (found := PAIR.fullmatch(text))]
    boxes = {int(text) for text in texts if text.isdecimal()}
    if not (pairs and boxes) or any("," in text and not PAIR.fullmatch(text) for text in texts):
        return
    last_box = max(boxes | {int(first) for first, _ in pairs}) + 1
    listed_boxes = all(first != second and int(second) <= last_box for first, second in pairs)
    if listed_boxes and last_box <= FEW and {second for _, second in pairs} != {"5"}:
        raise ValueError(
            f"In column {name!r}, {','.join(pairs[0])!r} may be a list of choices or a decimal. "
            "Name the column in --categories or --numbers."
        )


def unit_rows(sample: Counter) -> Counter:
    """How many rows hold a number in each unit, with "" for none."""
    rows: Counter = Counter()
    for text, count in sample.items():
        if not math.isnan(values.loose_number(text := values.without_bound(text))):
            rows[values.split_unit(text)[1]] += count
    return rows


def is_stray(count: int, total: int) -> bool:
    return count <= max(1, STRAY_SHARE * total) and 2 * count < total


def _unit(name: str, sample: Counter, forced: bool) -> tuple[str, list[str]]:
    """The column's one unit, or else those that it mixes. A stray cell's unit is neither."""
    rows = unit_rows(sample)
    if 2 * (total := rows.total()) < sample.total():
        return "", []
    bare = rows.pop("", 0)
    units = sorted(unit for unit in rows if not is_stray(rows[unit], total))
    if bare >= sum(rows[unit] for unit in units) or len(units) > MOST_UNITS:
        units = [unit for unit in units if values.SURE_UNIT.fullmatch(unit)]
    units = units or sorted(unit for unit in rows if values.is_implied(unit, name))
    if len(units) != 1:
        return "", units
    # Among bare numbers, a unit is most often written because it is not theirs.
    theirs = forced or rows[units[0]] >= bare or values.is_implied(units[0], name)
    return (units[0], []) if theirs else ("", [*units, "no unit"])


def with_century(date: Reading, sample: Counter) -> Reading:
    """Two-digit years fall around the column's full years, or else in the shortest run."""
    order = date.style or STYLES["date"][0]
    years = {str(fields[0]) for text in sample if (fields := values.date_fields(text, order))}
    full, short = (sorted(int(y) for y in years if y.isdecimal() and len(y) == n) for n in (4, 2))
    if full or not short:
        return replace(date, first_year=full[len(full) // 2] - 50) if full else date
    gaps = np.diff(short, append=short[0] + 100)
    last = LAST_YEAR - (LAST_YEAR - short[gaps.argmax()]) % 100
    return replace(date, first_year=int(last - (100 - gaps.max()) // 2 - 50 + (gaps.max() < 3)))
