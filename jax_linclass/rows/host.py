"""Rows that NumPy and SciPy work on at once, where they lie."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jax_linclass.inputs.batch import Batch, Matrix
from jax_linclass.rows.block import Block, Grain, Labelled
from jax_linclass.rows.sparse import Sparse
from jax_linclass.rows.staging import LARGEST_COPY, Layout, pad, shifted_csr
from jax_linclass.runtime.batching import Lanes, as_lines
from jax_linclass.runtime.control import Reduction, in_threads, n_cores, total_of

T = TypeVar("T")

FEWEST_ROWS_PER_LOGIT, ENOUGH_ROWS = 32, 256  # in a block, or adding up results would cost more
SPARSE_BLOCK_GRADIENTS = 32


class HostSparse(Sparse):
    def __init__(self, csr: Matrix) -> None:
        self.csr, self.shape = csr, csr.shape

    def times_transposed(self, w: Float[Array, "k d"]) -> Matrix:
        return np.ascontiguousarray((self.csr @ w.T).T)

    def __rmatmul__(self, r: Float[Array, "k n"]) -> Matrix:
        if isinstance(r, Lanes):
            return as_lines(self.__rmatmul__, r)  # type: ignore[arg-type]
        return np.ascontiguousarray((self.csr.T @ r.T).T)

    def columns(self, columns: Int[Array, " m"]) -> "HostSparse":
        return HostSparse(self.csr[:, columns])

    def dense(self) -> Matrix:
        return self.csr.toarray()

    def dense_rows(self, rows: Int[Array, " m"]) -> Matrix:
        return self.csr[np.minimum(rows, self.shape[0] - 1)].toarray()

    def _map(self, change: Callable[[Array, Array], Array]) -> "HostSparse":
        csr = self.csr
        return _sharing(change(csr.data, csr.indices), csr.indices, csr.indptr, csr.shape[1])


def _sharing(values: Matrix, indices: Matrix, starts: Matrix, n_columns: int) -> HostSparse:
    """SciPy's constructor would copy arrays that are views of larger ones."""
    csr = sparse.csr_array((len(starts) - 1, n_columns))
    csr.data, csr.indices, csr.indptr = values, indices, starts
    return HostSparse(csr)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HostRows:
    """`whole` is all the rows, and `parts` are views of its x that suit the cache."""

    whole: Block
    parts: tuple[tuple[slice, Matrix], ...]
    shift: Matrix = None  # if x is still as it came, to be shifted and cast a part at a time

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", grain: Grain = "slab"
    ) -> T:
        if grain == "stack":
            return fn(self, *args)
        if len(self.parts) == 1:
            return fn(self.whole, *args)
        return total_of(lambda part: fn(self._block(*part), *args), self.parts, op, heavy=True)

    def with_lengths(self, fn: Callable[..., Array], *args: object) -> "HostRows":
        return replace(self, whole=self.whole._replace(length=self.map(lambda b: fn(b, *args))))

    def thinned(self, fn: Callable[..., Block], *args: object, size: int) -> "HostRows":
        block = fn(self, *args, size)
        return HostRows(block, _parts(block.x, self.parts[0][0].stop))

    def reweighted(self, lines: Labelled) -> "HostRows":
        dtype = self.whole.weight.dtype
        return replace(self, whole=lines.applied(self.whole, lambda part: part.astype(dtype)))

    def map(self, fn: Callable[[Block], T]) -> T:
        if len(self.parts) == 1:
            return fn(self.whole)
        results = in_threads(lambda part: fn(self._block(*part)), self.parts)
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *results)

    def take(self, places: Matrix) -> Block:
        x, rows = self.whole.x, places.clip(max=len(self.whole.weight) - 1)
        return self._block(rows, x.dense_rows(rows) if isinstance(x, Sparse) else x[rows])

    def _block(self, rows: slice | np.ndarray, x: Matrix) -> Block:
        if self.shift is not None:
            x = pad(x, (1, len(x)), self.whole.weight.dtype, shift=self.shift)[0]
        return Block(x, *(None if part is None else part[rows] for part in self.whole[1:]))  # type: ignore[arg-type]


def host_layout(n: int, k: int, entries: int, block_entries: int, sparse_columns: int) -> Layout:
    """Equal blocks, as many for each core. A sparse one must be large beside its gradient."""
    fewest_rows = min(FEWEST_ROWS_PER_LOGIT * k, ENOUGH_ROWS)
    n_blocks = min(-(-entries // block_entries), max(n // fewest_rows, n_cores()))
    if n_blocks > n_cores():
        n_blocks = min(n_blocks, entries // max(SPARSE_BLOCK_GRADIENTS * k * sparse_columns, 1))
        n_blocks = min(n, n_cores() * max(-(-n_blocks // n_cores()), 1))
    return Layout(n_blocks, -(-n // n_blocks), 1)


def host_rows(
    batch: Batch, shift: Matrix, dtype: np.dtype, block_rows: int, once: bool
) -> HostRows:
    """x is copied only if it must be shifted or cast, and never if it is huge or is read `once`."""
    x = batch.x if sparse.issparse(batch.x) else np.asarray(batch.x)
    weight = np.ones(x.shape[0], dtype) if batch.sample_weight is None else batch.sample_weight
    rest: list[Matrix] = [
        a if a is None else np.asarray(a, dtype) for a in (batch.y, weight, batch.offset)
    ]
    if sparse.issparse(x):
        x = shifted_csr(x, shift)
        x = _sharing(x.data.astype(dtype, copy=False), x.indices, x.indptr, x.shape[1])
    elif shift.any() or x.dtype != dtype or not (x.flags.c_contiguous or x.flags.f_contiguous):
        if len(x) > block_rows and (once or x.size * dtype.itemsize > LARGEST_COPY):
            return HostRows(Block(x, *rest), _parts(x, block_rows), shift)
        x = pad(x, (1, len(x)), dtype, shift=shift)[0]
    return HostRows(Block(x, *rest), _parts(x, block_rows))


def _parts(x: Matrix, size: int) -> tuple[tuple[slice, Matrix], ...]:
    n = x.shape[0]
    bounds = np.r_[0:n:size, n]
    if not isinstance(x, HostSparse):
        return tuple((part, x[part]) for part in map(slice, bounds, bounds[1:]))
    if len(bounds) == 2:
        return ((slice(0, n), x),)
    work = x.csr.indptr + np.arange(n + 1)  # so that no thread waits for one with longer rows
    bounds = np.unique(np.searchsorted(work, np.linspace(0, work[-1], len(bounds))))
    return tuple((part, _sparse_rows(x.csr, part)) for part in map(slice, bounds, bounds[1:]))


def _sparse_rows(csr: Matrix, rows: slice) -> HostSparse:
    starts = csr.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    return _sharing(csr.data[entries], csr.indices[entries], starts - starts[0], csr.shape[1])
