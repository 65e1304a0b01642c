"""A sheet of a workbook. It has titles and stray cells as text has, so it is read as text is."""

import csv
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from jax_linclass.files.tables.format import Format, Notify
from jax_linclass.files.tables.layout import TITLE_ROWS
from jax_linclass.files.tables.table import Table, listed
from jax_linclass.files.tables.text import open_text
from jax_linclass.files.tables.values import name_key

LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def open_workbook(
    path: Path, scratch: Path, wanted: Sequence[str], form: Format, notify: Notify
) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with (
            open(path, "rb") as file,
            CalamineWorkbook.from_filelike(file) as book,
        ):
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            names = shown if form.sheet is None else [_asked_for(book.sheet_names, str(form.sheet))]
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError:
        raise ValueError("it is an archive, or a damaged or locked workbook") from None

    def matches(name: str) -> tuple[int, bool]:
        rows = sheets[name].to_python(nrows=TITLE_ROWS)
        cells = {name_key(str(cell)) for row in rows for cell in row}
        return len(cells & set(map(name_key, wanted))), bool(rows)

    scores = {name: matches(name) for name in sheets}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) != 1:
        raise ValueError(f"it has the sheets {listed(best)}. Name one with --sheet")
    if len(sheets) > 1:
        notify(f"Read the sheet {best[0]!r}.")
    with open(copy := scratch / "sheet.csv", "w", encoding="utf-8", newline="") as out:
        if scores[best[0]][1]:
            csv.writer(out).writerows(map(_spelt, row) for row in sheets[best[0]].iter_rows())
    form = Format("utf-8", form.header, quotes=True, odd_rows=form.odd_rows)
    return open_text(copy, scratch, wanted, form, notify, separators=",")


def _asked_for(names: list[str], sheet: str) -> str:
    for name in (*names, *map(str, range(1, len(names) + 1))):
        if name_key(name) == name_key(sheet):
            return name if name in names else names[int(name) - 1]
    raise ValueError(f"it has no sheet {sheet!r}, only {listed(names)}")


def _spelt(cell: object) -> str:
    """So that it can be read in only one way."""
    if isinstance(cell, timedelta):
        return f"{_spelt(cell / timedelta(days=1))} days"
    if not isinstance(cell, float):
        return str(cell)
    return (text := str(cell).removesuffix(".0")) + "0" * bool(LIKE_THOUSANDS.fullmatch(text))
