"""Sources that have types of their own, through Arrow: Parquet, folders of it, and data frames."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jax_linclass.files.tables.cells import Stored, as_texts, is_number
from jax_linclass.files.tables.table import Storage, Table
from jax_linclass.files.tables.values import tidy

# The named columns, in batches of at most so many rows.
Read = Callable[[list[int], int], Iterator[list[pa.Array]]]

PANDAS_INDEX = re.compile(r"__index_level_\d+__")  # other libraries pass it on as a column
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_frame(frame: Any) -> Table:
    """A pandas or polars frame. pandas' index is not data."""
    frame = frame.collect() if type(frame).__name__ == "LazyFrame" else frame
    if hasattr(frame, "iter_columns"):
        columns = [*map(_from_polars, frame.iter_columns())]
    else:
        columns = [_from_pandas(series) for _, series in frame.items()]
    whole = pa.table(columns, names=[*map(str, frame.columns)])

    def read(places: list[int], size: int) -> Iterator[list[pa.Array]]:
        return (batch.columns for batch in whole.select(places).to_batches(size))

    return _table(whole.schema, len(whole), read)


def _from_polars(series: Any) -> pa.Array:
    """Arrow has no integers of 128 bits."""
    return (series.cast(float) if str(series.dtype).endswith("Int128") else series).to_arrow()


def _from_pandas(series: Any) -> pa.Array:
    series = series.sparse.to_dense() if hasattr(series, "sparse") else series
    kind = getattr(series.dtype, "categories", series).dtype
    with suppress(pa.ArrowException, OverflowError):  # of objects of several types
        if not str(kind).startswith(("interval", "period")):
            return pa.array(series, from_pandas=True)
    if series.dtype == "category":
        codes, levels = series.cat.codes.to_numpy(), [*map(str, series.cat.categories)]
        return pa.DictionaryArray.from_arrays(codes, levels, codes < 0, series.cat.ordered)
    return pa.array([*map(str, series)], pa.string(), mask=np.asarray(series.isna()))


def open_parquet(path: Path) -> Table:
    """A file, or the parts in a folder. Folders such as `year=2024` give a column."""
    from pyarrow import parquet

    parts = _parts(path) if path.is_dir() else [path]
    keys = [dict(_partition(part.relative_to(path))) for part in parts]
    # By default a whole row group is fetched at once, which may be all of the file. And Spark's
    # timestamps are read as nanoseconds, which wrap round after the year 2262.
    opened = partial(
        parquet.ParquetFile, pre_buffer=False, buffer_size=2**18, coerce_int96_timestamp_unit="us"
    )
    schemas, n_rows = [], 0
    for part in parts:
        with opened(part) as file:
            schemas.append(file.schema_arrow)
            n_rows += file.metadata.num_rows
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
            with opened(part) as file:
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
    table = _table(pa.schema(fields), n_rows, read, declared)
    labels = {tidy(name) for name in pandas.get("index_columns", []) if isinstance(name, str)}
    index = table.index | {i for i, name in enumerate(table.names) if name in labels}
    return replace(table, index=index)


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
    def scan(places: Sequence[int], size: int) -> Iterator[list[Stored]]:
        stored = sorted(set(places))
        for batch in read(stored, size):
            found = dict(zip(stored, map(_plain, batch)))
            yield [found[place] for place in places]

    names, declared = [tidy(field.name) for field in schema], declared or {}
    storage = [declared.get(f.name) or _storage(_plain(pa.nulls(0, f.type)).type) for f in schema]
    ordered = [i for i, field in enumerate(schema) if getattr(field.type, "ordered", False)]
    first = next(scan(ordered, 1), []) if ordered else []
    levels = (as_texts(cells.dictionary).tolist() for cells in first)
    orders = {i: [tidy(text) for text in texts if text] for i, texts in zip(ordered, levels)}
    index = frozenset(i for i, name in enumerate(names) if PANDAS_INDEX.fullmatch(name))
    return Table(names, storage, n_rows, scan, index=index, orders=orders)


def _plain(cells: pa.Array) -> pa.Array:
    """The same values in one of the few types that all of Arrow's functions take."""
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType) and not kind.extension_name.startswith("pandas."):
        return _plain(cells.storage)
    if pa.types.is_run_end_encoded(kind):
        return _plain(pc.run_end_decode(cells))
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return cells.cast(pa.decimal128(kind.precision, kind.scale))
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType):
        return pa.array(cells.to_pylist(), pa.large_list(kind.value_type))
    if pa.types.is_string_view(kind):
        return cells.cast(pa.large_string())
    return cells.cast(pa.float32()) if pa.types.is_float16(kind) else cells


def _storage(kind: pa.DataType) -> Storage:
    if is_number(kind) or pa.types.is_null(kind):
        return "number"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "date"
    if pa.types.is_dictionary(kind) or pa.types.is_boolean(kind):
        return "category"
    timed = pa.types.is_duration(kind) or pa.types.is_time(kind)
    return "string" if timed or kind in (pa.string(), pa.large_string()) else "other"
