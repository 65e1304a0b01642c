"""Opening a source of any kind, with every failure naming it."""

import csv
import gzip
import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast
from weakref import WeakSet
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from jax_linclass.files.tables import arrays, typed
from jax_linclass.files.tables.format import Format, Notify
from jax_linclass.files.tables.odd_rows import without_odd_rows
from jax_linclass.files.tables.table import Scan, Table
from jax_linclass.files.tables.text import PACKERS, open_packed, open_text
from jax_linclass.files.tables.vectors import with_vectors
from jax_linclass.files.tables.workbooks import open_workbook
from jax_linclass.inputs.frames import Frame, column_names

Data: TypeAlias = str | os.PathLike | Frame

DAMAGE = (
    ParseError,
    EOFError,
    csv.Error,
    zlib.error,
    lzma.LZMAError,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
)
UNREADABLE = (ValueError, LookupError, OverflowError, pa.ArrowException, *DAMAGE)
# Each by its suffixes, and by how it starts.
OTHER_FORMATS = {
    "JSON": ("json jsonl ndjson", rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*\['),
    "XML or HTML": ("xml html htm", rb"(?i)\s*<(\?xml|!doctype|html|table)"),
    "ARFF": ("arff", rb"(?i)(\s*%.*\n)*\s*@relation"),
    "Feather or Arrow": ("feather arrow", rb"ARROW1|FEA1"),
    "ORC": ("orc", rb"ORC[\x00-\x08\x0b-\x1f]"),
    "Avro": ("avro", rb"Obj\x01"),
    "SQLite": ("sqlite sqlite3", rb"SQLite format"),
    "DuckDB": ("duckdb", rb"(?s).{8}DUCK[\x00-\xff]\x00"),
    "HDF5": ("h5 hdf5", rb"\x89HDF"),
    "NumPy .npy": ("npy", rb"\x93NUMPY"),
    "pickle": ("pkl pickle joblib", rb"\x80[\x02-\x05]"),
    "safetensors": ("safetensors", rb'(?s).{4}\x00{4}\{"'),
    "MATLAB": ("mat", rb"MATLAB \d"),
    "R data": ("rds rda rdata", rb"RD[XA]\d\n|X\n\x00"),
    "Stata": ("dta", rb"<stata_dta>"),
    "SPSS": ("sav zsav", rb"\$FL[23]"),
    "SAS": ("sas7bdat xpt", rb"HEADER RECORD\*"),
    "PDF": ("pdf", rb"%PDF"),
    "image": ("png jpg jpeg gif", rb"\x89PNG|\xff\xd8\xff|GIF8[79]a"),
    "ZIP, tar, 7z or RAR": (
        "zip tar tgz 7z rar",
        rb"(?s)7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ][0 ][0\0]",
    ),
    "Zstandard": ("zst", rb"\x28\xb5\x2f\xfd"),
    "Word, Numbers or PowerPoint": ("doc docx numbers pptx", rb"\{\\rtf"),
}
CONTROL = re.compile(rb"\x00{4}|[\x01-\x06]")
PACKED = {b"\x1f\x8b\x08": ".gz", b"\xfd7z": ".xz"}


@contextmanager
def open_table(
    data: Data, wanted: Sequence[str], form: Format, notify: Notify, known: Collection[str] = ()
) -> Iterator[Table]:
    """`wanted` are the names to look for in a header, the target's first."""
    is_path = isinstance(data, str | os.PathLike)
    if not is_path and column_names(data) is None:
        raise ValueError(
            f"Pass a path, or a pandas or polars DataFrame, not {type(data).__name__}."
        )
    source = str(data) if is_path else "the frame"
    scans: WeakSet[Generator] = WeakSet()
    with tempfile.TemporaryDirectory(prefix="jax-linclass-") as scratch:
        try:
            with _naming(source):
                if is_path:
                    table = _open(Path(data), Path(scratch), wanted, form, notify)
                else:
                    table = typed.open_frame(data)
            table = replace(table, source=source, scan=_named(table.scan, source, scans))
            table = without_odd_rows(table, form, notify, known)
            yield with_vectors(table, wanted)
        finally:  # Windows cannot remove a file that an unfinished scan holds open
            for scan in [*scans]:
                scan.close()


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"Cannot read {source}: {error}. Name its --encoding.") from None
    except (*UNREADABLE, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ValueError(f"Cannot read {source}: {cause}.") from None


def _named(scan: Scan, source: str, started: WeakSet[Generator]) -> Scan:
    def named(places: Sequence[int], size: int) -> Iterator[list]:
        started.add(batches := cast(Generator, scan(places, size)))
        with _naming(source):
            yield from batches

    return named


def _open(path: Path, scratch: Path, wanted: Sequence[str], form: Format, notify: Notify) -> Table:
    if path.is_dir():
        return typed.open_parquet(path)
    if path.is_fifo() or path.is_char_device():  # a pipe can be read only once
        with open(path, "rb") as pipe, open(path := scratch / "piped", "wb") as file:
            shutil.copyfileobj(pipe, file)
    with open_packed(path) as file:
        start = file.read(4096)
    suffix = Path(path.stem if path.suffix.lower() in PACKERS else path.name).suffix.lower()[1:]
    if suffix in ("parquet", "pq") or (start[:4] == b"PAR1" and suffix not in ("csv", "tsv")):
        return typed.open_parquet(path)
    if suffix == "npz" or re.match(rb"(?s)PK\x03\x04.{26}\w+\.npy", start):
        return arrays.open_npz(path, wanted[0])
    for name, (suffixes, magic) in OTHER_FORMATS.items():
        if suffix in suffixes.split() or re.match(magic, start):
            raise ValueError(f"{name} files are not read. Save the table as CSV or Parquet")
    if start[:3] in PACKED:
        raise ValueError(f"it is compressed, so its name must end in {PACKED[start[:3]]}")
    if start[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return open_workbook(path, scratch, wanted, form, notify)
    if len(CONTROL.findall(start)) > 2 and start[:2] not in (b"\xff\xfe", b"\xfe\xff"):
        raise ValueError(
            "it is binary, in no format that is read. Save the table as CSV or Parquet"
        )
    if suffix in ("svm", "libsvm") or (suffix not in ("csv", "tsv") and arrays.is_libsvm(path)):
        return arrays.open_libsvm(path)
    return open_text(path, scratch, wanted, form, notify)
