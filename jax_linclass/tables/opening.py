"""Opening a data file of any kind, with every failure naming the file."""

import csv
import gzip
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from jax_linclass.tables import arrays, database
from jax_linclass.tables.format import Format, Notify
from jax_linclass.tables.table import Table

UNREADABLE = (
    ValueError,
    LookupError,
    OverflowError,
    EOFError,
    csv.Error,
    zlib.error,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
)


@contextmanager
def open_table(
    path: str | os.PathLike, wanted: Sequence[str], form: Format, notify: Notify
) -> Iterator[Table]:
    """`wanted` are the names to look for in a header, the target's first."""
    path = Path(path)
    with tempfile.TemporaryDirectory(prefix="jax-linclass-") as folder:
        scratch, source = Path(folder), path
        if path.is_fifo() or path.is_char_device():  # a pipe can be read only once
            source = scratch / "piped"
            with open(path, "rb") as pipe, open(source, "wb") as file:
                shutil.copyfileobj(pipe, file)
        with database.connect(scratch) as connection:
            try:
                try:
                    table = _open(source, connection, scratch, wanted, form, notify)
                except UnicodeError as error:
                    raise ValueError(f"Cannot read {path}: {error}. Name its --encoding.") from None
                except UNREADABLE as error:
                    raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from None
                table.path = path
                yield table
            except duckdb.Error as error:
                raise ValueError(f"Cannot read {path}: {_cause(error)}") from None


def _open(
    path: Path,
    connection: duckdb.DuckDBPyConnection,
    scratch: Path,
    wanted: Sequence[str],
    form: Format,
    notify: Notify,
) -> Table:
    with open(path, "rb") as file:
        magic = file.read(4)
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if path.suffix.lower() in (".parquet", ".pq") or (
        magic == b"PAR1" and not suffixes & {".csv", ".tsv"}
    ):
        return database.open_parquet(path, connection)
    if path.suffix.lower() == ".npz":
        return arrays.open_npz(path, wanted[0])
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is a workbook or a ZIP archive. Save the table as CSV")
    if suffixes & {".svm", ".libsvm"} or (
        not suffixes & {".csv", ".tsv"} and arrays.is_libsvm(path)
    ):
        return arrays.open_libsvm(path)
    return database.open_text(path, connection, scratch, wanted, form, notify)


def _cause(error: duckdb.Error) -> str:
    """DuckDB's first lines. Its advice is about options that do not exist here."""
    cause = re.split(r"Possible (fixes|Solution)|\n\n", str(error).partition("Error: ")[2])[0]
    return "; ".join(line[:200] for line in cause.strip().splitlines()[:3]) or str(error)
