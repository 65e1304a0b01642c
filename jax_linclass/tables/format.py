"""How a text file is written, and how to tell the user what was made of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Notify = Callable[[str], None]  # is told whatever was skipped, merged or not understood


def ignore(note: str) -> None:
    """A `Notify` that tells no one."""


@dataclass(frozen=True)
class Format:
    """How a text file is written. Whatever is None is worked out, or asked for if ambiguous."""

    encoding: str | None = None
    header: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
