"""Rows that do not fit in memory: read in chunks, each while the last is being computed on."""

import mmap
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from scipy import sparse

from jax_linclass.data.checks import Batch, as_batch
from jax_linclass.data.rows import COMBINE, Grain, Resident
from jax_linclass.data.tracing import exact_arithmetic

T = TypeVar("T")

CHUNK_BYTES = 2**26


def is_mapped(x: Any) -> bool:
    return isinstance(x, np.memmap)


def is_stream(x: Any, y: Any) -> bool:
    """Batches carry their own labels; a mapped array is streamed if it exceeds one chunk."""
    return y is None or (is_mapped(x) and x.nbytes > CHUNK_BYTES)


def chunk_rows(x: Any) -> int:
    """How many rows like these make a chunk."""
    entries = 2 * x.nnz / x.shape[0] if sparse.issparse(x) else x.shape[1]
    return max(int(CHUNK_BYTES / (entries * max(x.dtype.itemsize, 4) + 16)), 1)


def release(values: Any) -> None:
    """Give back the pages of a mapped file, or the whole file would end up resident."""
    mode = None
    while isinstance(values, np.ndarray):
        mode, values = getattr(values, "mode", mode), values.base
    # A copy-on-write map would lose its changes.
    if isinstance(values, mmap.mmap) and mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        values.madvise(mmap.MADV_DONTNEED)


def take(batch: Batch, rows: Any) -> Batch:
    return Batch(*(None if part is None else part[rows] for part in batch))


def join(batches: list[Batch]) -> Batch:
    def joined(parts: tuple) -> Any:
        if parts[0] is None or len(parts) == 1:
            return parts[0]
        if any(sparse.issparse(part) for part in parts):
            return sparse.csr_array(sparse.vstack(parts, format="csr"))
        return np.concatenate(parts)

    return Batch(*map(joined, zip(*batches)))


def open_stream(x: Any, y: Any, sample_weight: Any, offset: Any) -> Callable[[], Iterator[Batch]]:
    """A function that reads a mapped array or a source of batches anew, in equal chunks."""
    if y is not None:
        whole = as_batch(x, y, sample_weight, offset)
        return lambda: _mapped_chunks(whole)
    if hasattr(x, "shape") or not (callable(x) or isinstance(x, Iterable)):
        raise ValueError("y is missing. Pass x and y, or one source of (x, y) batches.")
    if isinstance(x, Iterator):
        raise ValueError(
            "The batches are read many times, but an iterator can be read only once. Pass the "
            "function that makes it, or an object with __iter__."
        )
    if sample_weight is not None or offset is not None:
        raise ValueError("Put weights and offsets in the batches: (x, y, sample_weight, offset).")
    return lambda: regrouped(_checked(x() if callable(x) else x))


def _mapped_chunks(whole: Batch) -> Iterator[Batch]:
    size = chunk_rows(whole.x)
    for start in range(0, whole.x.shape[0], size):
        yield take(whole, slice(start, start + size))
        for part in whole:
            release(part)


def _checked(source: Iterable) -> Iterator[Batch]:
    first = None
    for number, parts in enumerate(source):
        if not isinstance(parts, tuple | list) or not 2 <= len(parts) <= 4:
            raise ValueError(f"Batch {number} is not a tuple (x, y[, sample_weight[, offset]]).")
        if np.shape(parts[0])[:1] == np.shape(parts[1])[:1] == (0,):
            continue
        batch = as_batch(*parts)
        shapes = [None if part is None else part.shape[1:] for part in batch]
        first = first or shapes
        if shapes != first:
            raise ValueError(f"Rows have shapes {shapes} in batch {number}, but {first} before.")
        # Copied, because a source may refill its buffers.
        yield Batch(
            *(p if p is None else p.copy() if sparse.issparse(p) else np.array(p) for p in batch)
        )
    if first is None:
        raise ValueError("The source of batches is empty. It must yield its rows on every pass.")


def regrouped(batches: Iterator[Batch], size: int = 0) -> Iterator[Batch]:
    """The same rows in batches of `size`, which is a chunk unless given."""
    held, n_held = [], 0
    for batch in batches:
        size, n, start = size or chunk_rows(batch.x), batch.x.shape[0], 0
        while start < n:
            count = min(size - n_held, n - start)
            held.append(take(batch, slice(start, start + count)))
            start, n_held = start + count, n_held + count
            if n_held == size:
                yield join(held)
                held, n_held = [], 0
    if held:
        yield join(held)


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, with the next one made on another thread meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


@dataclass(frozen=True)
class Streamed:
    """Rows that visit the devices a chunk at a time, once per pass."""

    chunks: Callable[[], Iterator[Batch]]
    stage: Callable[[Batch], Resident]
    n_rows: int

    def reduce(self, fn: Callable, *args: Any, op: str = "sum", grain: Grain = "span") -> Any:
        total = None
        for rows in read_ahead(self._staged()):
            part = rows.reduce(fn, *args, op=op, grain=grain)
            # Waiting keeps chunks from piling up in the device's queue.
            total = jax.block_until_ready(
                part if total is None else jax.tree.map(COMBINE[op], total, part)
            )
        return total

    def noting(self, fn: Callable, *args: Any) -> "Streamed":
        return self

    def thinned(self, fn: Callable, *args: Any, size: int) -> "Streamed":
        return self  # reading costs more than all that is done with the rows

    def _staged(self) -> Iterator[Resident]:
        seen = 0
        for chunk in self.chunks():
            seen += chunk.x.shape[0]
            with exact_arithmetic(float64=True):  # JAX's settings are per thread
                rows = self.stage(chunk)
            yield rows
        if seen != self.n_rows:
            raise ValueError(
                f"The source gave {self.n_rows} rows on one pass and {seen} on another. "
                "It must give the same rows every time."
            )
