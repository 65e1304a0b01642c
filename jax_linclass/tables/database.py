"""CSV, TSV and Parquet through DuckDB. Columns are c0, c1, ...: no user's text enters a query."""

import glob
import gzip
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import duckdb
import numpy as np

from jax_linclass.tables.format import Format, Notify
from jax_linclass.tables.layout import Layout, find_layout
from jax_linclass.tables.table import Table, check_width
from jax_linclass.tables.values import MISSING, tidy

HEAD_BYTES = 2**24
ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
MOST_COMMON_VALUES = 20_000
COLUMNS_PER_QUERY = 200  # planning a query takes time that grows with the square of its width
NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")


@dataclass
class DatabaseTable(Table):
    connection: duckdb.DuckDBPyConnection
    source: str  # with the columns c0, c1, ... and rowid
    typed: list[bool]  # whether the file itself says that the column holds numbers

    def plain_columns(self) -> list[bool]:
        blanks = ", ".join(f"'{word}'" for word in MISSING)

        def test(cell: str) -> str:
            number = f"{cell} IS NULL OR try_cast({cell} AS DOUBLE) IS NOT NULL"
            plain = f"NOT contains(coalesce({cell}, ''), '_')"  # DuckDB reads 1_0 as 10
            blank = f"lower(trim({cell})) IN ({blanks})"
            return f"bool_and(CASE WHEN {number} THEN {plain} ELSE {blank} END)"

        tests = ["true" if typed else test(f"c{i}::VARCHAR") for i, typed in enumerate(self.typed)]
        return [bool(found[0]) for found in self._select([f"{t} AND count(*) > 0" for t in tests])]

    def holds_numbers(self, column: int) -> bool:
        return self.typed[column]

    def common_values(self, column: int) -> list[tuple[str, int]]:
        return self.connection.execute(
            f"SELECT c{column}::VARCHAR v, count(*) n FROM {self.source} WHERE v IS NOT NULL "
            f"GROUP BY v ORDER BY n DESC, hash(v) LIMIT {MOST_COMMON_VALUES}"
        ).fetchall()

    def read(self, columns: list[tuple[int, bool]], start: int, stop: int) -> list[Any]:
        def field(i: int, plain: bool) -> str:
            cell = f"c{i}" if plain and self.typed[i] else f"c{i}::VARCHAR"
            if plain:
                return f"coalesce(try_cast({cell} AS DOUBLE), 'nan')"
            return f"coalesce({cell}, '')"

        fields = [field(*column) for column in columns]
        return self._select(fields, f"WHERE rowid >= {start} AND rowid < {stop}")

    def _select(self, fields: list[str], condition: str = "") -> list[np.ndarray]:
        found: list[Any] = []
        for start in range(0, len(fields), COLUMNS_PER_QUERY):
            named = (
                f"{f} AS f{i}" for i, f in enumerate(fields[start : start + COLUMNS_PER_QUERY])
            )
            query = f"SELECT {', '.join(named)} FROM {self.source} {condition}"
            found += self.connection.execute(query).fetchnumpy().values()
        return found


def connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": "1GB",  # the rest spills to disk
            "temp_directory": str(scratch / "spill"),
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def open_parquet(path: Path, connection: duckdb.DuckDBPyConnection) -> DatabaseTable:
    connection.execute("SET VARIABLE path = ?", [glob.escape(str(path.resolve()))])
    scan = "read_parquet(getvariable('path'), hive_partitioning = false, file_row_number = true)"
    *columns, _ = connection.execute(f"DESCRIBE FROM {scan}").fetchall()
    source = f"{scan} t({''.join(f'c{i}, ' for i in range(len(columns)))}rowid)"
    names = [tidy(name) for name, *_ in columns]
    typed = [bool(NUMBER_TYPE.fullmatch(kind)) for _, kind, *_ in columns]
    [(n_rows,)] = connection.execute(f"SELECT count(*) FROM {source}").fetchall()
    return DatabaseTable(path, names, n_rows, True, connection, source, typed)


def open_text(
    path: Path,
    connection: duckdb.DuckDBPyConnection,
    scratch: Path,
    wanted: Sequence[str],
    form: Format,
    notify: Notify,
) -> DatabaseTable:
    copy = scratch / "table.csv"
    _copy_as_utf8(path, copy, form.encoding)
    with open(copy, encoding="utf-8") as file:
        layout = find_layout("".join(file.readlines(2**22)), wanted, form.header)
    check_width(path, layout.width)
    if layout.skipped:
        notify(f"Skipped {layout.skipped} row(s) above the table.")
    n_rows = _load(connection, copy, layout)
    copy.unlink()
    names = [name or f"column{i}" for i, name in enumerate(layout.header or [""] * layout.width, 1)]
    named = layout.header is not None
    return DatabaseTable(path, names, n_rows, named, connection, "cells", [False] * layout.width)


def _copy_as_utf8(path: Path, copy: Path, encoding: str | None) -> None:
    """One kind of line end, and no line of spaces, which DuckDB would take for a row."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    if encoding is None:
        with opener(path, "rb") as file:
            head = file.read(HEAD_BYTES)
        head = head if len(head) < HEAD_BYTES else head.rpartition(b"\n")[0]
        found = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=1).best()
        if found is None:
            raise ValueError("it is not text in a known encoding. Name one with --encoding")
        encoding = found.encoding
    with (
        opener(path, "rt", encoding=encoding) as file,
        open(copy, "w", encoding="utf-8", newline="") as out,
    ):
        out.write(file.readline().removeprefix("\ufeff"))
        while lines := file.readlines(2**22):
            out.write("".join(["\n" if line.isspace() else line for line in lines]))


def _load(connection: duckdb.DuckDBPyConnection, copy: Path, layout: Layout) -> int:
    """The number of rows, not counting the empty ones that spreadsheets leave at the end."""
    names = [f"c{i}" for i in range(layout.width)]
    connection.execute(
        "CREATE TABLE cells AS FROM read_csv(?, columns = ?, delim = ?, skip = ?, header = false, "
        "quote = '\"', escape = '\"', auto_detect = false, hive_partitioning = false)",
        [
            glob.escape(str(copy)),
            dict.fromkeys(names, "VARCHAR"),
            layout.separator,
            layout.first_line,
        ],
    )
    filled = (
        f"trim(concat({', '.join(names)})) <> ''"
        if len(names) <= 10 * COLUMNS_PER_QUERY
        else "true"
    )
    [(last,)] = connection.execute(f"SELECT max(rowid) FROM cells WHERE {filled}").fetchall()
    return 0 if last is None else last + 1
