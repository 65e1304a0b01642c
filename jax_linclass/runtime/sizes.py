"""Sizes are rounded up, so that similar data shares compiled code."""

# Times a power of two, these avoid round numbers, on both sides of which row counts gather.
MANTISSAS = (17, 19, 21, 23, 26, 30)
SMALL_SIZES = (272, 544, 1088, 1632, 2176)


def round_up(size: int) -> int:
    power = 1
    while size > MANTISSAS[-1] * power:
        power *= 2
    return next(m * power for m in MANTISSAS if m * power >= size)
