"""One cell as people type it: a name, a category, a number or a date."""

import math
import re
import unicodedata
from datetime import UTC, datetime
from decimal import Decimal

MISSING = ("", "na", "n/a", "nan", "null", "?", "#n/a", "<na>", ".", "\\n")
UNCOMPUTED = "#FORMULA!"  # stands for a workbook's formula that has no stored value
BOOLEANS = {"false": "0", "true": "1"}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MAX_VALUE_LENGTH = 400  # longer text is no number or date
USUAL_FIRST_YEAR = 1969  # of the hundred that two digits stand for, as in POSIX

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b\ufeff]")
_LOOKALIKES = str.maketrans("\u2212\u2019", "-'")
_ID_NAME = re.compile(
    r"(.*\W)?(id|uuid)|index|row\W?(names?|number)|unnamed: 0"
    r"|(u?subj|subject|patient|participant|respondent|customer|user)\W?(id|no\.?|number|code)?"
)
_SHEET_ERROR = re.compile(r"#[A-Z][A-Z/0_]+[!?]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"\+?(-?(?:0|[1-9]\d*))(?:\.0+)?", re.ASCII)
_NUMBER = {
    style: re.compile(
        rf"[+-]?((\d+([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}([ '{group}]\d{{3}})+([{mark}]\d*)?{lakhs})"
    )
    for style, mark, group, lakhs in (
        ("point", ".", ",", r"|[1-9]\d?(,\d\d)+,\d{3}(\.\d*)?"),
        ("comma", ",", ".", ""),
    )
}
CURRENCY = re.compile(r"[a-z]{0,2}\$|[€£¥₹₩₽₺₪₱฿]|\b(?:usd|eur|gbp|jpy|chf|cny|inr|cad|aud)\b")
# These can be nothing but units. In "2m" or "2 million", the letters may be part of the number.
SURE_UNIT = re.compile(
    rf"{CURRENCY.pattern}|°[cf]?|[kmcμ][gmls]|lbs?|oz|ft|min|(year|month|week|day|hour)s?|\w+/\w+"
)
_UNIT = re.compile(
    r"(?<=\d)( ?(%|°[cf]?|[kmcμ]?[gmls]|lbs?|oz|ft|min)| [^\W\d_]+[23.]?(/[^\W\d_]+[23]?)?)$"
)
_NO_CENTS = re.compile(r"(?<=\d)[.,]--?$")  # as in 54,-
_BOUND = re.compile(r"^(?:[<>]=?|[≤≥~]) ?(?=\S)|(?<=\d) ?\+$")
_BETWEEN = r"(?:[-/., 年月]+|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d))"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(\d{{1,4}}|[a-z]{{3,9}}){_BETWEEN}(\d{{1,2}}|[a-z]{{3,9}}){_BETWEEN}(\d{{1,4}})日?"
    r"(?:,?[ t:](\d\d?)"
    r"(?::(\d\d)(?::(\d\d(?:\.\d+)?))?)? ?([ap]m)? ?(?:z|utc|gmt)?(?:([+-])(\d\d?):?(\d\d)?)?)?"
)
_YEAR_MAY_LEAD = re.compile(r"\d\d[-/.]\d\d[-/.]\d\d(?!\d)")


def tidy(text: str) -> str:
    """The text as it looks, with single spaces."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", tidy(text)).casefold().translate(_LOOKALIKES)


def name_key(name: str) -> str:
    """The same for "Bill Length" and "bill_length"."""
    return folded(name.replace("_", " "))


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name_key(re.sub("(?<=[a-z])I", " I", name))))


def is_missing(text: str | None) -> bool:
    return text is None or folded(text) in MISSING


def is_sheet_error(text: str) -> bool:
    """Such as #DIV/0!."""
    return bool(_SHEET_ERROR.fullmatch(text.strip()))


def category_key(text: str, keep_case: bool = False) -> str:
    """The same for all spellings of one category: "1", "1.0" and "true", but not "01"."""
    key = folded(text)
    if whole := _WHOLE_NUMBER.fullmatch(key := BOOLEANS.get(key, key)):
        return whole[1]
    key = tidy(text) if keep_case else key
    return key.removesuffix(".") if key[-2:-1].isalpha() else key  # ">50K." is ">50K"


def exact_number(text: str) -> Decimal | None:
    return Decimal(key) if _PLAIN_NUMBER.fullmatch(key := folded(text)) else None


def split_unit(text: str) -> tuple[str, str]:
    """ "12" and "kg" from "12 kg". A currency is a unit too."""
    text = folded(text[: MAX_VALUE_LENGTH + 1])
    found = CURRENCY.search(text) or _UNIT.search(text)
    if not found:
        return text, ""
    return (text[: found.start()].strip() + text[found.end() :].strip()), singular(found[0].strip())


def singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 2 and unit.isalpha() else unit


def is_unit(text: str) -> bool:
    """As a row of units spells one."""
    text = folded(text)
    return bool(re.fullmatch(r"[(\[].+[)\]]|[%gmls]", text) or SURE_UNIT.fullmatch(text))


def is_implied(unit: str, name: str) -> bool:
    """Whether the bare numbers of a column with this name can be taken to be in this unit."""
    words = re.findall(r"[^\W\d_]+(?:/[^\W\d_]+)?|°\w?", folded(name))
    return bool(CURRENCY.fullmatch(unit)) or unit in map(singular, words)


def may_be_a_share(text: str) -> bool:
    """As a workbook stores a percentage: 0.53 for 53%."""
    return not split_unit(text)[1] and 0 < abs(loose_number(text)) < 1


def without_bound(text: str) -> str:
    """ "90" from "90+", and "5" from "<5"."""
    return _BOUND.sub("", text.strip())


def parse_number(text: str, decimal: str) -> float:
    """The number, with `decimal` either "point" or "comma", or NaN."""
    text = _NO_CENTS.sub("", folded(text))
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):  # as accountants do
        text = "-" + text.strip("()-")
    if len(text) > MAX_VALUE_LENGTH or not _NUMBER[decimal].fullmatch(text):
        return math.nan
    number = float(re.sub("[ '.]" if decimal == "comma" else "[ ',]", "", text).replace(",", "."))
    return number if math.isfinite(number) else math.nan


def loose_number(text: str) -> float:
    """In either style and any unit."""
    number = parse_number(bare := split_unit(text)[0], "point")
    return parse_number(bare, "comma") if math.isnan(number) else number


def is_value(text: str) -> bool:
    """Whether it is a number or a date in some style."""
    return not math.isnan(loose_number(text)) or date_fields(text, "day-first") is not None


def date_fields(text: str, order: str) -> tuple[str | None, ...] | None:
    """The year, month and day, and then the time. `order` counts only where it could differ."""
    if not (found := _DATE.fullmatch(text := folded(text))):
        return None
    first, second, third, *time = found.groups()
    if first.isalpha():
        fields = third, first, second
    elif len(first) == 4 or (order == "year-first" and _YEAR_MAY_LEAD.match(text)):
        fields = first, second, third
    elif second.isalpha() or order == "day-first":
        fields = third, second, first
    elif order == "month-first":
        fields = third, first, second
    else:
        return None
    known = not fields[1].isalpha() or fields[1][:3] in MONTHS
    return (*fields, *time) if known and len(fields[0]) in (2, 4) else None


def parse_date(text: str, order: str, first_year: int = USUAL_FIRST_YEAR) -> float:
    """Days since 1970 in UTC, or NaN. Two digits are a year in the hundred from `first_year`."""
    if (fields := date_fields(text, order)) is None:
        return math.nan
    year, month, day, hour, minute, second, half, sign, *zone = (part or "" for part in fields)
    try:
        date = datetime(
            int(year) if len(year) == 4 else first_year + (int(year) - first_year) % 100,
            MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month),
            int(day),
            int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0),
            int(minute or 0),
            tzinfo=UTC,
        )
    except ValueError:
        return math.nan
    ahead = (3600 * int(zone[0] or 0) + 60 * int(zone[1] or 0)) * (-1 if sign == "-" else 1)
    return (date.timestamp() + float(second or 0) - ahead) / 86400
