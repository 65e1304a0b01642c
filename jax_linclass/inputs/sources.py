"""Rows that do not fit in memory: read in chunks, each while the last is being computed on."""

import mmap
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from scipy import sparse

from jax_linclass.inputs.batch import Batch, Chunks, Matrix, join, take
from jax_linclass.inputs.checks import as_batch
from jax_linclass.inputs.frames import column_names

T = TypeVar("T")

CHUNK_BYTES = 2**26


class OwnSource:
    """Batches that this package keeps in a fixed order, which need no copy or checksum."""

    def __iter__(self) -> Iterator[Batch]:
        raise NotImplementedError


def is_stream(x: object, y: object) -> bool:
    """Batches carry their own labels; a mapped array is streamed if it exceeds one chunk."""
    return y is None or (isinstance(x, np.memmap) and x.nbytes > CHUNK_BYTES)


def chunk_rows(x: Matrix) -> int:
    """How many rows like these make a chunk."""
    entries = 2 * x.nnz / x.shape[0] if sparse.issparse(x) else x.shape[1]
    return max(int(CHUNK_BYTES / (entries * max(x.dtype.itemsize, 4) + 16)), 1)


def release(values: object) -> None:
    """Give back the pages of a mapped file, or the whole file would end up resident."""
    mode = None
    while isinstance(values, np.ndarray):
        mode, values = getattr(values, "mode", mode), values.base
    # A copy-on-write map would lose its changes.
    if isinstance(values, mmap.mmap) and mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        values.madvise(mmap.MADV_DONTNEED)


def open_stream(x: object, y: object, sample_weight: object, offset: object) -> Chunks:
    """A function that reads a mapped array or a source of batches anew, in equal chunks."""
    if y is not None:
        whole = as_batch(x, y, sample_weight, offset)
        return lambda: _mapped_chunks(whole)
    if isinstance(x, OwnSource):
        return lambda: regrouped(iter(x))
    if hasattr(x, "shape") or not (callable(x) or isinstance(x, Iterable)):
        raise ValueError("y is missing. Pass x and y, or one source of (x, y) batches.")
    if isinstance(x, Iterator):
        raise ValueError(
            "The batches are read many times, but an iterator can be read only once. Pass the "
            "function that makes it, or an object with __iter__."
        )
    if sample_weight is not None or offset is not None:
        raise ValueError("Put weights and offsets in the batches: (x, y, sample_weight, offset).")
    digests: list[tuple[int, int]] = []
    return lambda: regrouped(_unchanged(_checked(x() if callable(x) else x), digests))


def _unchanged(batches: Iterator[Batch], first: list[tuple[int, int]]) -> Iterator[Batch]:
    """Hold a pass to the count and checksum of the `first`, which the first itself fills in."""
    n_rows, checksum = 0, 0
    for batch in batches:
        n_rows, checksum = n_rows + len(batch.y), (checksum + _checksum(batch)) % 2**64
        if first and n_rows > first[0][0]:
            break
        yield batch
    if not first:
        if not n_rows:
            raise ValueError("The source of batches is empty.")
        first.append((n_rows, checksum))
    if first[0] != (n_rows, checksum):
        change = "other values" if first[0][0] == n_rows else "another number of rows"
        raise ValueError(
            f"The source of batches changed between passes: it gave {change}. It must give the "
            "same rows every time, in any order, so seed whatever is random in it."
        )


def _checksum(batch: Batch) -> int:
    """A sum of the rows' hashes, so that their order and their batches make no difference."""
    hashes = np.zeros(len(batch.y), np.uint32)
    for part in (part for part in batch if part is not None):
        values = part.data[:, None] if sparse.issparse(part) else part.reshape(len(part), -1)
        values = values if values.dtype.itemsize >= 4 else values.astype(np.float32)
        words = np.ascontiguousarray(values).view(np.uint32)
        mixed = np.einsum("ij,j->i", words, _odd_numbers(words.shape[1]))
        if sparse.issparse(part):
            mixed = _scrambled(_scrambled(mixed) + part.indices.astype(np.uint32))
            mixed = np.diff(np.insert(mixed.cumsum(dtype=np.uint32), 0, 0)[part.indptr])
        hashes = _scrambled(hashes + mixed)
    return int(hashes.sum(dtype=np.uint64))


def _odd_numbers(count: int) -> np.ndarray:
    return _scrambled(np.arange(1, count + 1, dtype=np.uint32)) | 1


def _scrambled(words: np.ndarray) -> np.ndarray:
    words = (words ^ (words >> 16)) * np.uint32(0x2C1B3C6D)
    return words ^ (words >> 15)


def _mapped_chunks(whole: Batch) -> Iterator[Batch]:
    size = chunk_rows(whole.x)
    for start in range(0, whole.x.shape[0], size):
        yield take(whole, slice(start, start + size))
        for part in whole:
            release(part)


def _checked(source: Iterable) -> Iterator[Batch]:
    first, first_names = None, None
    for number, parts in enumerate(source):
        if not isinstance(parts, tuple | list) or not 2 <= len(parts) <= 4:
            raise ValueError(f"Batch {number} is not a tuple (x, y[, sample_weight[, offset]]).")
        if np.shape(parts[0])[:1] == np.shape(parts[1])[:1] == (0,):
            continue
        if (names := column_names(parts[0])) != (first_names := first_names or names) and names:
            raise ValueError(f"Batch {number} has the columns {names}, but {first_names} before.")
        batch = as_batch(*parts)
        shapes = [None if part is None else part.shape[1:] for part in batch]
        first = first or shapes
        if shapes != first:
            raise ValueError(f"Rows have shapes {shapes} in batch {number}, but {first} before.")
        # Copied, because a source may refill its buffers.
        yield Batch(
            *(p if p is None else p.copy() if sparse.issparse(p) else np.array(p) for p in batch)
        )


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
