"""What calamine does not tell of a sheet, from the workbook's own XML."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

Corner = tuple[int, int]  # a row and a column, from 0

ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
FORMULA = re.compile(rb"<(\w+:)?f[ >/]")


def formulas_without_values(path: Path, sheet: str) -> list[Corner]:
    """Of an .xlsx file. Libraries write formulas, and leave it to a spreadsheet to compute them."""
    with zipfile.ZipFile(path) as archive:
        sheets = ElementTree.parse(archive.open("xl/workbook.xml")).iterfind(".//{*}sheet")
        ids = {entry.get(RELATION) for entry in sheets if entry.get("name") == sheet}
        links = ElementTree.parse(archive.open("xl/_rels/workbook.xml.rels")).getroot()
        targets = (link.get("Target", "") for link in links if link.get("Id") in ids)
        member = "xl/" + next(targets, "").lstrip("/").removeprefix("xl/")
        if member not in archive.namelist() or not FORMULA.search(archive.read(member)):
            return []
        found, number = [], -1
        for _, row in ElementTree.iterparse(archive.open(member)):
            if row.tag.endswith("}row"):
                number, column = int(row.get("r", number + 2)) - 1, -1
                for cell in row:
                    column = _column(cell.get("r", "")) if "r" in cell.attrib else column + 1
                    computed = cell.findtext("{*}v") or cell.get("t") in ("str", "inlineStr")
                    found += [(number, column)] * (cell.find("{*}f") is not None and not computed)
                row.clear()
    return found


def _column(reference: str) -> int:
    """26 from AA7."""
    letters = reference.rstrip("0123456789")[:3]
    return sum((ord(letter) - ord("@")) * 26**i for i, letter in enumerate(letters[::-1])) - 1


def merged_in_ods(path: Path, sheet: str) -> list[tuple[Corner, Corner]]:
    """The first and the last cell of each merged range."""
    with zipfile.ZipFile(path) as archive:
        if b"-spanned=" not in (content := archive.read("content.xml")):
            return []
    tables = ElementTree.fromstring(content).iter(ODS + "table")
    found, number = [], 0
    for row in next(t for t in tables if t.get(ODS + "name") == sheet).iter(ODS + "table-row"):
        column = 0
        for cell in row:
            down, across = (
                int(cell.get(f"{ODS}number-{a}-spanned", 1)) for a in ("rows", "columns")
            )
            if down * across > 1:
                found.append(((number, column), (number + down - 1, column + across - 1)))
            column += int(cell.get(ODS + "number-columns-repeated", 1))
        number += int(row.get(ODS + "number-rows-repeated", 1))
    return found
