"""Users' text on its way to a terminal."""

JOINERS = "\u200c\u200d"  # which are part of Persian words and of emoji, and control nothing


def printable(text: str) -> str:
    """The text with control characters written out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() or c in JOINERS else repr(c)[1:-1] for c in text)
