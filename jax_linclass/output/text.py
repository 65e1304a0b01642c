"""Users' text on its way to a terminal."""


def printable(text: str) -> str:
    """The text with control characters written out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
