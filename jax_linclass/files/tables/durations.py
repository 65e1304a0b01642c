"""Times of day and lengths of time, as days."""

import math
import re

from jax_linclass.files.tables.values import MAX_VALUE_LENGTH, folded

_AMOUNT = r"(\d+(?:\.\d+)?) ?"
_CLOCK = re.compile(
    r"(?:([+-]?\d+) days?,? )?([+-])?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)? ?([ap])?(?:\.?m\.?)?"
)
_SPAN = re.compile(  # in words, or as in ISO 8601
    rf"(-)?p?(?:{_AMOUNT}d(?:ays?)?,? ?)?t?(?:{_AMOUNT}h(?:ours?|rs?)?,? ?)?"
    rf"(?:{_AMOUNT}m(?:in(?:ute)?s?)?,? ?)?(?:{_AMOUNT}s(?:ec(?:ond)?s?)?)?"
)
SECONDS = (86400, 3600, 60, 1)


def parse_duration(text: str, clock: str) -> float:
    """NaN if it is neither. `clock` is what the 12 in 12:30 counts: "hours" or "minutes"."""
    text = folded(text[: MAX_VALUE_LENGTH + 1])
    if len(text) > MAX_VALUE_LENGTH:
        return math.nan
    if found := _CLOCK.fullmatch(text):
        days, sign, lead, second, third, fraction, half = found.groups("")
        hours = float(lead) % 12 + 12 * (half == "p") if half else float(lead)
        seconds = hours * 3600 + int(second) * 60 + int(third or 0)
        if not (third or half) and (clock == "minutes" or fraction):
            seconds /= 60
        seconds += float("0." + fraction[1:])
        return float(days or 0) + (-seconds if sign == "-" else seconds) / SECONDS[0]
    if (found := _SPAN.fullmatch(text)) and any(found.groups()[1:]):
        seconds = sum(float(amount) * size for amount, size in zip(found.groups("0")[1:], SECONDS))
        return (-seconds if found[1] else seconds) / SECONDS[0]
    return math.nan


def clock_of(texts: list[str]) -> str:
    """Beside 1:02:10, a stopwatch's 59:30 is in minutes. So is 3:25.4."""
    clocks = [found for text in texts if (found := _CLOCK.fullmatch(folded(text)))]
    short = [found for found in clocks if not found[5]]
    late = len(short) < len(clocks) and any(float(found[3]) > 24 for found in short)
    return "minutes" if late or any(found[6] for found in short) else "hours"
