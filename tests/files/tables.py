"""A made-up table with a column of every kind."""

import numpy as np


def rows(n=150):
    rng = np.random.default_rng(0)
    size, day, town = rng.normal(size=n), rng.integers(1, 29, n), rng.integers(3, size=n)
    kind = np.argmax(np.c_[size, -size, town - 1] * 2 + rng.gumbel(size=(n, 3)), axis=1)
    body = [
        [
            str(i + 1),
            "" if i % 17 == 0 else f"{1500 + 300 * size[i]:.1f}",
            ["Zürich", "Genève", "Bern, BE"][town[i]],
            f"2024-03-{day[i]:02}",
            f"a note about row number {i}",
            "",
            ["cat", "dog", "hen"][kind[i]],
        ]
        for i in range(n)
    ]
    return [["id", "size", "town", "seen", "note", "blank", "kind"], *body]


def text(table=None, separator=",", end="\n"):
    def cell(value):
        return '"' + value.replace('"', '""') + '"' if {separator[0], '"'} & set(value) else value

    return "".join(separator.join(map(cell, row)) + end for row in table or rows())


def edited(column, change):
    """The table with every filled cell of one column changed."""
    header, *body = rows()
    place = header.index(column)
    for row in body:
        row[place] = row[place] and change(row[place])
    return [header, *body]
