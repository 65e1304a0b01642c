"""Delimited text. The body is parsed once, by Arrow, into a temporary file of columns."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, TextIO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from jax_linclass.files.tables.format import Format, Notify
from jax_linclass.files.tables.layout import SEPARATORS, Layout, find_layout, records
from jax_linclass.files.tables.table import Table, check_width

HEAD_BYTES = 2**22
BLOCK_BYTES = 2**24  # and so the longest row
ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
PACKERS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
END = "\x03"  # fills a last row, which a quote that is never closed would swallow
QUOTE_ADVICE = "If quote marks are plain text in this file, add --no-quotes"


def open_packed(path: Path) -> BinaryIO:
    return PACKERS.get(path.suffix.lower(), open)(path, "rb")


def open_text(
    path: Path,
    scratch: Path,
    wanted: Sequence[str],
    form: Format,
    notify: Notify,
    separators: str = SEPARATORS,
) -> Table:
    body, cells = scratch / "body.csv", scratch / "cells.arrow"
    with io.TextIOWrapper(open_packed(path), form.encoding or _encoding(path)) as file:
        rest, head, n_read = _lines(file), [], 0
        for line in rest:
            head.append(line)
            if (n_read := n_read + len(line)) > HEAD_BYTES + len(head[0]):
                break
        head[:1] = ["".join(head[:1]).removeprefix("\ufeff")]
        layout = find_layout(head, wanted, form, separators)
        check_width(layout.width)
        with open(body, "w", encoding="utf-8", newline="") as out:
            lines = itertools.chain(head[layout.first_line :], rest)
            n_lines = _copy(lines, out, layout, form, notify)
    if layout.skipped:
        notify(f"Skipped {layout.skipped} row(s) above the table.")
    n_rows = _parse(body, cells, layout)

    def scan(places: Sequence[int], size: int) -> Generator[list[pa.Array], None, None]:
        stored = sorted(set(places))
        options = pa.ipc.IpcReadOptions(included_fields=stored)
        order = np.searchsorted(stored, places)
        with pa.OSFile(str(cells)) as file:
            for batch in pa.ipc.open_stream(file, options=options):
                for start in range(0, len(batch), size):
                    columns = batch[start : start + size].columns
                    yield [columns[i] for i in order]

    if n_rows < n_lines and form.quotes is None:
        with closing(scan(range(layout.width), n_rows)) as batches:
            _check_quotes(batches, body, layout)
    body.unlink()
    names = [name or f"column{i}" for i, name in enumerate(layout.header or [""] * layout.width, 1)]
    named, index = layout.header is not None, frozenset([0] * layout.row_labels)
    nameless = frozenset(i for i, name in enumerate(layout.header or ()) if not name)
    table = Table(names, ["text"] * len(names), n_rows, scan, named, index, nameless)
    return replace(table, semicolons=layout.separator == ";")


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(BLOCK_BYTES + 1):
        if 4 * len(line) > BLOCK_BYTES and len(line.encode()) > BLOCK_BYTES:
            raise ValueError(
                f"a line is over the limit of {BLOCK_BYTES >> 20} MB. It starts {line[:40]!r}"
            )
        yield line


def _encoding(path: Path) -> str:
    with open_packed(path) as file:
        head = file.read(4 * HEAD_BYTES)
    head = head if len(head) < 4 * HEAD_BYTES else head.rpartition(b"\n")[0]
    found = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=1)
    if not found:
        raise ValueError("it is not text in a known encoding. Name one with --encoding")
    # Its ranking is unsure on a few rows, but nothing else is valid UTF-8 by chance.
    valid = (
        any("utf_8" in match.could_be_from_charset for match in found) and b"\0" not in head[:99]
    )
    return "utf_8" if valid else found[0].encoding


def _copy(lines: Iterable[str], out: TextIO, layout: Layout, form: Format, notify: Notify) -> int:
    """Write the body as Arrow reads it, and count the lines that are not blank."""
    if layout.spaced:
        lines = map(_joiner(layout), records(lines, layout.separator, layout.quotes))
    spaces = " \t\n".replace(layout.separator, "") if layout.width > 1 else " \t\n"
    spaces += "\x1a"  # with which DOS ends a file
    n_lines, held, nothing = 0, [], spaces + layout.separator
    for line in lines:
        if not line.strip(nothing):
            held.append(line.strip(spaces))
            continue
        if held:
            out.write("\n".join([*held, ""]))
            n_lines, held = n_lines + sum(map(bool, held)), []
        out.write(line if line[-1] == "\n" else line + "\n")
        n_lines += 1
    # An empty row that alone ends the file may be meant. More is what a spreadsheet leaves.
    empty = [line + "\n" for line in held if line]
    if empty and len(held) > 1 and form.odd_rows != "keep":
        notify(f"Skipped {len(empty):,} empty row(s) at the end. See --odd-rows keep.")
        empty = []
    out.writelines([*empty, layout.separator.join(END * layout.width)])
    return n_lines + len(empty)


def _joiner(layout: Layout) -> Callable[[list[str]], str]:
    class Echo:
        def write(self, line: str) -> str:
            return line

    if not layout.quotes:
        return lambda cells: layout.separator.join(cells) + "\n"
    return csv.writer(Echo(), delimiter=layout.separator, lineterminator="\n").writerow


def _parse(body: Path, cells: Path, layout: Layout) -> int:
    """Returns the number of rows. In a single column, a blank line is one."""
    schema, invalid = pa.schema((str(i), pa.string()) for i in range(layout.width)), []

    def refuse(row: arrow_csv.InvalidRow) -> str:
        invalid.append(row)
        return "error"

    reading = arrow_csv.ReadOptions(
        use_threads=False, block_size=BLOCK_BYTES, column_names=schema.names
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=layout.separator,
        quote_char=layout.quotes and '"',
        newlines_in_values=True,
        ignore_empty_lines=layout.width > 1,
        invalid_row_handler=refuse,
    )
    converting = arrow_csv.ConvertOptions(
        column_types=schema, null_values=[""], strings_can_be_null=True
    )
    n_rows, last = 0, None
    try:
        with (
            pa.OSFile(str(body)) as source,
            pa.OSFile(str(cells), "wb") as sink,
            pa.ipc.new_stream(sink, schema) as out,
        ):
            for batch in arrow_csv.open_csv(source, reading, parsing, converting):
                last = batch[-1][-1].as_py() if len(batch) else last
                out.write_batch(batch := batch[: len(batch) - (last == END)])
                n_rows += len(batch)
    except pa.ArrowInvalid:
        if not invalid:
            raise ValueError(f"a row is over {BLOCK_BYTES >> 20} MB long. {QUOTE_ADVICE}") from None
        text, found = invalid[0].text, invalid[0].actual_columns
        advice = (
            f". {QUOTE_ADVICE}"
            if layout.quotes and ("\n" in text or text.count('"') % 2)
            else ". Mend or delete it"
        )
        place = _line(body, layout, text.partition("\n")[0].__eq__)
        raise ValueError(f"{place} has {found} field(s), not {layout.width}{advice}") from None
    if last != END:
        raise _open_quote(body, layout, last or "", "is never closed")
    return n_rows


def _check_quotes(batches: Iterator[list[pa.Array]], body: Path, layout: Layout) -> None:
    """Two stray quotes make one field of all between them: a row's separators for each line."""
    n_broken, suspects = 0, []
    for cells in itertools.chain.from_iterable(batches):
        for text in cells.filter(pc.match_substring(cells, "\n")).to_pylist():
            n_breaks = len([*filter(None, text.split("\n")[1:])])
            n_broken += 1
            if n_breaks and text.count(layout.separator) == n_breaks * (layout.width - 1):
                suspects.append(text)
    if 2 * len(suspects) >= n_broken > 0:
        error = _open_quote(body, layout, suspects[0], "runs over what look like other rows")
        raise ValueError(f"{error}, and if not, --quotes")


def _open_quote(body: Path, layout: Layout, field: str, fault: str) -> ValueError:
    start = '"' + field.partition("\n")[0].replace('"', '""')
    place = _line(body, layout, lambda line: line.endswith(start))
    return ValueError(f"a quote in {place} {fault}. {QUOTE_ADVICE}")


def _line(body: Path, layout: Layout, is_it: Callable[[str], bool]) -> str:
    with open(body, encoding="utf-8") as file:
        for number, line in enumerate(file, layout.first_line + 1):
            if is_it(line.removesuffix("\n")):
                return f"line {number:,} ({line.strip()[:60]!r})"
    return "a line"
