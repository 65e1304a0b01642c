"""Sources that have types of their own, through Arrow: Parquet, folders of it, and data frames."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jax_linclass.files.tables.cells import Stored, as_floats, flags, is_number
from jax_linclass.files.tables.table import Storage, Table, check_width
from jax_linclass.files.tables.values import tidy

# The named columns, in batches of at most so many rows.
Read = Callable[[list[int], int], Iterator[list[pa.Array]]]

FIRST_ROWS = 1000
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_frame(frame: Any) -> Table:
    """A pandas or polars frame. pandas' index is not data."""
    frame = frame.collect() if type(frame).__name__ == "LazyFrame" else frame
    if hasattr(frame, "iter_columns"):
        columns = [series.to_arrow() for series in frame.iter_columns()]
    else:
        columns = [_from_pandas(series) for _, series in frame.items()]
    whole = pa.table(columns, names=[*map(str, frame.columns)])

    def read(places: list[int], size: int) -> Iterator[list[pa.Array]]:
        return (batch.columns for batch in whole.select(places).to_batches(size))

    return _table(whole.schema, len(whole), read)


def _from_pandas(series: Any) -> pa.Array:
    series = series.sparse.to_dense() if hasattr(series, "sparse") else series
    kind = getattr(series.dtype, "categories", series).dtype
    with suppress(pa.ArrowException, OverflowError):  # of objects of several types
        if not str(kind).startswith(("interval", "period")):
            return pa.array(series, from_pandas=True)
    texts = pa.array([*map(str, series)], pa.string(), mask=np.asarray(series.isna()))
    return texts.dictionary_encode() if series.dtype == "category" else texts


def open_parquet(path: Path) -> Table:
    """A file, or the parts in a folder. Folders such as `year=2024` give a column."""
    from pyarrow import parquet

    parts = _parts(path) if path.is_dir() else [path]
    keys = [dict(_partition(part.relative_to(path))) for part in parts]
    schemas = [parquet.read_schema(part) for part in parts]
    for part, schema, key in zip(parts, schemas, keys):
        if set(schema.names) | set(key) != set(schemas[0].names) | set(keys[0]):
            raise ValueError(f"its parts {parts[0].name} and {part.name} have different columns")
    schema = pa.unify_schemas(schemas, promote_options="permissive") if parts[1:] else schemas[0]
    from_folders = [name for name in keys[0] if name not in schema.names]
    fields = [*schema, *(pa.field(name, pa.string()) for name in from_folders)]

    def read(places: list[int], size: int) -> Iterator[list[pa.Array]]:
        wanted = [fields[place] for place in places]
        stored = [field.name for field in wanted if field.name not in from_folders]
        for part, key in zip(parts, keys):
            # By default a whole row group is fetched at once, which may be all of the file.
            with parquet.ParquetFile(part, pre_buffer=False, buffer_size=2**18) as file:
                for batch in file.iter_batches(size, columns=stored or schema.names[:1]):
                    yield [
                        pa.repeat(pa.scalar(key[field.name], field.type), len(batch))
                        if field.name in from_folders
                        else batch[field.name].cast(field.type, safe=False)
                        for field in wanted
                    ]

    pandas = schemas[0].pandas_metadata or {}
    coded = {
        c["field_name"] for c in pandas.get("columns", []) if c["pandas_type"] == "categorical"
    }
    declared: dict[str, Storage] = dict.fromkeys(coded, "category")
    declared.update(dict.fromkeys(from_folders, "text"))
    n_rows = sum(parquet.read_metadata(part).num_rows for part in parts)
    table = _table(pa.schema(fields), n_rows, read, declared)
    labels = {tidy(name) for name in pandas.get("index_columns", []) if isinstance(name, str)}
    return replace(table, index=frozenset(i for i, n in enumerate(table.names) if n in labels))


def _parts(folder: Path) -> list[Path]:
    """In the order of their numbers. Writers start the names of their other files with . or _."""
    if (folder / "_delta_log").exists() or any(folder.glob("metadata/*.metadata.json")):
        raise ValueError("it is a Delta Lake or Iceberg table, whose parts may be out of date")

    def is_part(path: Path) -> bool:
        if not path.is_file() or any(name[0] in "._" for name in path.relative_to(folder).parts):
            return False
        with open(path, "rb") as file:
            return path.suffix.lower() in (".parquet", ".pq") or file.read(4) == b"PAR1"

    if not (parts := [*filter(is_part, folder.rglob("*"))]):
        raise ValueError("it is a folder with no Parquet files")
    return sorted(parts, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.as_posix()))


def _partition(part: Path) -> Iterator[tuple[str, str | None]]:
    for name, sign, value in (folder.partition("=") for folder in part.parts[:-1]):
        if sign:
            yield unquote(name), None if value == HIVE_NULL else unquote(value)


def _table(
    schema: pa.Schema, n_rows: int, read: Read, declared: dict[str, Storage] | None = None
) -> Table:
    """A column of equally long lists of numbers, such as `x`, becomes x1, x2, ..."""
    widths = {i: _width(read, i) for i, field in enumerate(schema) if _holds_vectors(field.type)}
    check_width(sum(widths.values()))
    entries = [(i, j) for i in range(len(schema)) for j in range(widths.get(i, 0)) or [None]]
    fields, declared = list(schema), declared or {}

    def scan(places: Sequence[int], size: int) -> Iterator[list[Stored]]:
        stored = sorted({entries[place][0] for place in places})
        size = max(min(size, size * len(places) // sum(widths.get(i) or 1 for i in stored)), 1)
        for batch in read(stored, size):
            found = {
                i: _vectors(fields[i].name, cells, widths[i]) if widths.get(i) else cells
                for i, cells in zip(stored, batch)
            }
            yield [found[i] if j is None else found[i][j] for i, j in (entries[p] for p in places)]

    names = [tidy(fields[i].name) + ("" if j is None else str(j + 1)) for i, j in entries]
    storage: list[Storage] = [
        declared.get(fields[i].name, _storage(fields[i].type)) if j is None else "number"
        for i, j in entries
    ]
    vectors = {tidy(fields[i].name): width for i, width in widths.items() if width}
    return Table(names, storage, n_rows, scan, vectors=vectors)


def _storage(kind: pa.DataType) -> Storage:
    if is_number(kind) or pa.types.is_null(kind):
        return "number"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "date"
    if pa.types.is_dictionary(kind) or pa.types.is_boolean(kind) or pa.types.is_time(kind):
        return "category"
    written = kind in (pa.string(), pa.large_string(), pa.string_view())
    return "string" if written or pa.types.is_duration(kind) else "other"


def _holds_vectors(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and is_number(kind.value_type)


def _width(read: Read, place: int) -> int:
    """Of the first lists, or 0 if they differ."""
    for (cells,) in read([place], FIRST_ROWS):
        if lengths := set(pc.list_value_length(cells).to_pylist()) - {None}:
            return lengths.pop() if len(lengths) == 1 else 0
    return 0


def _vectors(name: str, cells: pa.Array, width: int) -> np.ndarray:
    """(width, rows), with NaN for a null list."""
    if lengths := set(pc.list_value_length(cells).unique().to_pylist()) - {None, width}:
        raise ValueError(f"Column {name!r} has lists of {width} numbers and of {lengths.pop()}.")
    matrix = np.full((width, len(cells)), np.nan)
    matrix[:, flags(cells.is_valid())] = as_floats(cells.flatten()).reshape(-1, width).T
    return matrix
