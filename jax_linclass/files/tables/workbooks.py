"""A sheet of a workbook. It has titles and stray cells as text has, so it is read as text is."""

import csv
import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from jax_linclass.files.tables.format import Format, Notify
from jax_linclass.files.tables.layout import TITLE_ROWS
from jax_linclass.files.tables.sheet_xml import formulas_without_values, merged_in_ods
from jax_linclass.files.tables.table import Table, listed
from jax_linclass.files.tables.text import open_text
from jax_linclass.files.tables.values import UNCOMPUTED, name_key

LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
Corner = tuple[int, int]  # a row and a column, from 0


def open_workbook(
    path: Path, scratch: Path, wanted: Sequence[str], form: Format, notify: Notify
) -> Table:
    import python_calamine as calamine

    keys, is_ods = {*map(name_key, wanted)}, _holds(path, "content.xml")
    try:
        with open(path, "rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            visible = calamine.SheetVisibleEnum.Visible
            shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
            names = shown if form.sheet is None else [_asked_for(book.sheet_names, str(form.sheet))]
            sheets = {n: book.get_sheet_by_name(n, load_merged_cells=not is_ods) for n in names}
    except calamine.CalamineError:
        raise ValueError("it is an archive, or a damaged or locked workbook") from None

    headers = {name: _find_header(sheet, keys) for name, sheet in sheets.items()}
    top = max((merit for merit, _ in headers.values()), default=None)
    best = [name for name, (merit, _) in headers.items() if merit == top]
    if len(best) != 1:
        raise ValueError(f"it has the sheets {listed(best)}. Name one with --sheet")
    if len(sheets) > 1:
        notify(f"Read the sheet {best[0]!r}.")

    sheet = sheets[name := best[0]]
    merged = merged_in_ods(path, name) if is_ods else sheet.merged_cell_ranges
    uncomputed = formulas_without_values(path, name) if _holds(path, "xl/workbook.xml") else []
    with open(copy := scratch / "sheet.csv", "w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows(_rows(sheet, merged, uncomputed, headers[name][1]))
    form = Format("utf-8", form.header, quotes=True, odd_rows=form.odd_rows)
    return open_text(copy, scratch, wanted, form, notify, separators=",")


def _holds(path: Path, member: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return member in archive.namelist()


def _asked_for(names: list[str], sheet: str) -> str:
    for name in (*names, *map(str, range(1, len(names) + 1))):
        if name_key(name) == name_key(sheet):
            return name if name in names else names[int(name) - 1]
    raise ValueError(f"it has no sheet {sheet!r}, only {listed(names)}")


def _find_header(sheet: Any, keys: set[str]) -> tuple[tuple, int]:
    """How surely the sheet is the table, and the row that holds the most of these names.

    A codebook holds the names too, but one in each row, below a header of its own.
    """
    if not (rows := sheet.to_python(nrows=TITLE_ROWS)):
        return (0, False, False), 0
    counts = [len(keys & {name_key(str(cell)) for cell in row}) for row in rows]
    filled = [sum(cell != "" for cell in row) for row in rows]
    place = counts.index(most := max(counts))
    leads = most > 0 and max(filled[:place], default=0) < filled[place]
    return (most, leads, True), sheet.start[0] + place


def _rows(
    sheet: Any, merged: list[tuple[Corner, Corner]], uncomputed: list[Corner], header: int
) -> Iterator[list[str]]:
    """With each merged cell's value in all its rows and, unless it is a title or a note, in all its
    columns."""
    if sheet.start is None:
        return
    waiting, going = sorted(merged, reverse=True), []
    uncomputed = sorted(uncomputed, reverse=True)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    width = max([len(rows[0]), *(column + 1 for _, column in uncomputed)])
    first_column = min([sheet.start[1], *(column for _, column in uncomputed)])
    rows += [[]] * (uncomputed[0][0] + 1 - len(rows) if uncomputed else 0)
    for number, row in enumerate(rows):
        cells = [*map(_spelt, row), *[""] * (width - len(row))]
        while uncomputed and uncomputed[-1][0] <= number:
            cells[uncomputed.pop()[1]] = UNCOMPUTED
        while waiting and waiting[-1][0][0] <= number:
            (_, left), (bottom, right) = waiting.pop()
            if left < width:
                going.append((bottom, left, min(right + 1, width), cells[left]))
        going = [span for span in going if span[0] >= number]
        for _, left, _, value in going:
            cells[left] = value
        if going and number > header and sum(map(bool, cells)) > 1:
            for _, left, end, value in going:
                cells[left:end] = [value] * (end - left)
        yield cells[first_column:]


def _spelt(cell: Any) -> str:
    """So that it can be read in only one way, and as in a sheet that was saved as CSV."""
    if isinstance(cell, timedelta):
        return f"{_spelt(cell / timedelta(days=1))} days"
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell))  # which an error has
    return (text := str(cell).removesuffix(".0")) + "0" * bool(LIKE_THOUSANDS.fullmatch(text))
