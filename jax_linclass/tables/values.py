"""One cell as people type it: a name, a category, a number or a date."""

import math
import re
import unicodedata
from datetime import UTC, datetime
from decimal import Decimal

MISSING = ("", "na", "n/a", "nan", "null", "?", "#n/a", "<na>")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b\ufeff]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_NUMBER = {
    style: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([ '{group}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    )
    for style, mark, group in (("point", ".", ","), ("comma", ",", "."))
}
_UNIT = re.compile(r"(?<=\d)( ?(%|°[cf]?|[kmcµμ]?[gmls]|lbs?|ft|min)| [^\W\d_]+(/[^\W\d_]+)?)$")
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})[-/., ]+(\d{1,2}|[a-z]{3,9})[-/., ]+(\d{1,4})"
    r"(?:,?[ t](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|([+-])(\d\d):?(\d\d)?)?)?"
)
MAX_VALUE_LENGTH = 400  # longer text is no number or date


def tidy(text: str) -> str:
    """The text as it looks, with single spaces."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", tidy(text)).casefold().replace("\u2212", "-")


def name_key(name: str) -> str:
    """The same for "Bill Length" and "bill_length"."""
    return _folded(name.replace("_", " "))


def is_missing(text: str) -> bool:
    return _folded(text) in MISSING


def category_key(text: str, keep_case: bool = False) -> str | None:
    """The same for all spellings of one category, such as "1" and "1.0". None if it is missing."""
    key = _folded(text)
    if key in MISSING:
        return None
    if _PLAIN_NUMBER.fullmatch(key):
        digits = f"{Decimal(key):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    key = tidy(text) if keep_case else key
    return key.removesuffix(".") if key[-2:-1].isalpha() else key  # ">50K." is ">50K"


def unit_of(text: str) -> str:
    """The "kg" of "12 kg"."""
    found = _UNIT.search(_folded(text[:MAX_VALUE_LENGTH]))
    return found[0].strip() if found else ""


def parse_number(text: str, decimal: str, unit: str = "") -> float:
    """The number, with `decimal` either "point" or "comma", or NaN."""
    text = _folded(text).removesuffix(unit).strip("$€£¥ ")
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):  # as accountants do
        text = "-" + text.strip("()-")
    text = re.sub("^-[$€£¥]", "-", text)
    if len(text) > MAX_VALUE_LENGTH or not _NUMBER[decimal].fullmatch(text):
        return math.nan
    number = float(re.sub("[ '.]" if decimal == "comma" else "[ ',]", "", text).replace(",", "."))
    return number if math.isfinite(number) else math.nan


def parse_date(text: str, order: str) -> float:
    """Days since 1970 in UTC, with `order` either "day-first" or "month-first", or NaN."""
    found = _DATE.fullmatch(_folded(text))
    if not found:
        return math.nan
    *parts, hour, minute, second, half, sign, zone_hours, zone_minutes = found.groups()
    if len(parts[0]) == 4 and parts[0].isdigit():
        year, month, day = parts
    elif parts[0].isalpha() or (
        order == "month-first" and not parts[1].isalpha() and "." not in text[:3]
    ):
        month, day, year = parts
    else:
        day, month, year = parts
    if len(year) not in (2, 4):
        return math.nan
    try:
        date = datetime(
            int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100,
            MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month),
            int(day),
            int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0),
            int(minute or 0),
            tzinfo=UTC,
        )
    except ValueError:
        return math.nan
    zone = (3600 * int(zone_hours or 0) + 60 * int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
    return (date.timestamp() + float(second or 0) - zone) / 86400
