"""A sparse matrix that multiplies quickly under XLA and stands in for a dense `x`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jax_linclass.core.arrays import Array
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.scatter import added_at
from jax_linclass.runtime.sizes import round_up

# Gathering 8 entries for each one scattered is about ten times as fast as BCOO on a CPU.
PIECE_WIDTH = 8
PART_ENTRIES = 2**20
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Transposed(NamedTuple):
    """`x.T` for a stand-in for x, which multiplies without being turned round."""

    x: Matrix

    def __matmul__(self, r: Float[Array, "n k"]) -> Float[Array, "d k"]:
        return (r.T @ self.x).T


class Sparse:
    """Has `x @ w`, `r @ x`, `x.T @ r`, `abs(x)`, `x ** 2`, `x * factors` and these methods."""

    __array_ufunc__ = None  # so that NumPy leaves `r @ x` to this class
    ndim = 2
    shape: tuple[int, int]
    T = property(Transposed)

    def times_transposed(self, w: Float[Array, "k d"]) -> Float[Array, "k n"]:
        raise NotImplementedError

    def columns(self, columns: Int[Array, " m"]) -> "Sparse":
        """Some distinct columns."""
        raise NotImplementedError

    def dense_rows(self, rows: Int[Array, " m"] | slice) -> Float[Array, "m d"]:
        """A few distinct rows."""
        raise NotImplementedError

    def _map(self, change: Callable[[Array, Array], Array]) -> "Sparse":
        """With `change(values, their columns)` as its values."""
        raise NotImplementedError

    def __abs__(self) -> "Sparse":
        return self._map(lambda values, _: abs(values))

    def __pow__(self, power: int) -> "Sparse":
        return self._map(lambda values, _: values**power)

    def __mul__(self, factors: Float[Array, " d"]) -> "Sparse":
        return self._map(lambda values, columns: values * factors[columns])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pieces:
    """The lines of a matrix, each cut into zero-padded pieces of one width."""

    values: Float[Array, "pieces width"]
    indices: Int[Array, "pieces width"]
    line: Int[Array, " pieces"]  # ascending

    def times(self, dense: Float[Array, "m k"], n_lines: int) -> Float[Array, "n_lines k"]:
        def add(total: Array, part: Pieces) -> tuple[Array, None]:
            sums = sum(
                part.values[:, j, None] * dense.at[part.indices[:, j]].get(**IN_BOUNDS)
                for j in range(part.values.shape[1])
            )
            return added_at(total, part.line, sums, ascending=True), None  # type: ignore[arg-type]

        # Parts bound the memory, and their loop keeps XLA from fusing a transpose into each gather.
        n_parts, k = 1, dense.shape[1]
        while len(self.line) % (2 * n_parts) == 0 and len(self.line) * k > PART_ENTRIES * n_parts:
            n_parts *= 2
        total = jnp.zeros((n_lines, k), jnp.result_type(self.values, dense))
        if n_parts == 1:
            return add(total, self)[0]
        parts = jax.tree.map(lambda a: a.reshape(n_parts, -1, *a.shape[1:]), self)
        return jax.lax.scan(add, total, parts)[0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseMatrix(Sparse):
    """On a device. It also supports `x[rows]`."""

    by_row: Pieces
    by_column: Pieces | None  # a second copy, which makes `r @ x` as fast as `x @ w`
    row_start: Int[Array, " n+1"] | None  # the first piece of each row
    shape: tuple[int, int] = field(metadata={"static": True})
    batch_pieces: int = field(metadata={"static": True})  # the most that `x[rows]` can need

    def times_transposed(self, w: Float[Array, "k d"]) -> Float[Array, "k n"]:
        return (self @ w.T).T

    def __matmul__(self, w: Float[Array, "d k"]) -> Float[Array, "n k"]:
        return self.by_row.times(w, self.shape[0])

    def __rmatmul__(self, r: Float[Array, "k n"]) -> Float[Array, "k d"]:
        if self.by_column is not None:
            return self.by_column.times(r.T, self.shape[1]).T
        pieces = self.by_row
        terms = pieces.values[..., None] * r.T[pieces.line][:, None]
        total = jnp.zeros((self.shape[1], len(r)), terms.dtype)
        return added_at(total, pieces.indices.ravel(), terms.reshape(-1, len(r)), ascending=False).T

    def __getitem__(self, rows: Int[Array, " m"]) -> "SparseMatrix":
        assert self.row_start is not None
        counts = self.row_start[rows + 1] - self.row_start[rows]
        ends, slots = jnp.cumsum(counts), jnp.arange(self.batch_pieces)
        line = jnp.repeat(jnp.arange(len(rows)), counts, total_repeat_length=self.batch_pieces)
        source = (self.row_start[rows] - (ends - counts))[line] + slots
        used = (slots < ends[-1])[:, None]
        values = jnp.where(used, self.by_row.values[source], 0)
        pieces = Pieces(values, self.by_row.indices[source], line)
        return SparseMatrix(pieces, None, None, (len(rows), self.shape[1]), 0)

    def dense_rows(self, rows: Int[Array, " m"] | slice) -> Float[Array, "m d"]:
        rows = jnp.arange(self.shape[0])[rows] if isinstance(rows, slice) else rows
        m, pieces = len(rows), self.by_row
        slot = jnp.full(self.shape[0], m).at[rows].set(jnp.arange(m), mode="drop")
        dense = jnp.zeros((m, self.shape[1]), pieces.values.dtype)
        return dense.at[slot[pieces.line][:, None], pieces.indices].add(pieces.values, mode="drop")

    def columns(self, columns: Int[Array, " m"]) -> "SparseMatrix":
        m, pieces = len(columns), self.by_row
        slot = jnp.full(self.shape[1], m, jnp.int32).at[columns].set(jnp.arange(m, dtype=jnp.int32))
        indices = slot[pieces.indices]
        pieces = Pieces(jnp.where(indices < m, pieces.values, 0), indices % m, pieces.line)
        return SparseMatrix(pieces, None, None, (self.shape[0], m), 0)

    def _map(self, change: Callable[[Array, Array], Array]) -> "SparseMatrix":
        rows, columns = self.by_row, self.by_column
        if columns is not None:
            columns = replace(columns, values=change(columns.values, columns.line[:, None]))
        rows = replace(rows, values=change(rows.values, rows.indices))
        return replace(self, by_row=rows, by_column=columns)


def piece_counts(compressed: Matrix) -> np.ndarray:
    """How many pieces each line of a CSR or CSC matrix takes."""
    return -(-np.diff(compressed.indptr) // PIECE_WIDTH)


def most_pieces(x: Matrix, n_rows: int) -> int:
    """The most pieces that any `n_rows` distinct rows of a CSR matrix take."""
    return int(np.sort(piece_counts(x))[-n_rows:].sum())


def cut(compressed: Matrix, dtype: np.dtype, capacity: int) -> Pieces:
    """The rows of a SciPy CSR matrix or the columns of a CSC one, as `capacity` pieces."""
    counts, lengths = piece_counts(compressed), np.diff(compressed.indptr)
    first_slot = (np.cumsum(counts, dtype=np.int64) - counts) * PIECE_WIDTH
    slots = np.repeat(first_slot - compressed.indptr[:-1], lengths) + np.arange(compressed.nnz)
    values: Matrix = np.zeros((capacity, PIECE_WIDTH), dtype)
    # Padding is spread out, since `jax.grad` of a product adds to every index that it reads.
    spread = np.arange(capacity, dtype=np.int32) % compressed.shape[compressed.format == "csr"]
    indices: Matrix = np.repeat(spread[:, None], PIECE_WIDTH, axis=1)
    line: Matrix = np.full(capacity, len(counts) - 1, np.int32)
    values.ravel()[slots] = compressed.data
    indices.ravel()[slots] = compressed.indices
    line[: counts.sum()] = np.repeat(np.arange(len(counts)), counts)
    return Pieces(values, indices, line)


def from_csr(
    x: Matrix, dtype: np.dtype, capacity: int | None = None, batch_pieces: int = 0
) -> SparseMatrix:
    """A SciPy CSR matrix, by rows alone."""
    row_start: Matrix = np.r_[0, np.cumsum(piece_counts(x))].astype(np.int32)
    pieces = cut(x, dtype, capacity or round_up(int(row_start[-1])))
    return SparseMatrix(pieces, None, row_start, x.shape, max(batch_pieces, 1))


def from_traced_bcoo(x: Matrix, dtype: np.dtype) -> SparseMatrix:
    """Row lengths are unknown under a trace, so each entry is a piece of its own."""
    n, d = x.shape
    rows, columns = x.indices[jnp.argsort(x.indices[:, 0])].T
    values = jnp.where((rows < n) & (columns < d), x.data[jnp.argsort(x.indices[:, 0])], 0)
    rows, columns = jnp.clip(rows, 0, n - 1), jnp.clip(columns, 0, d - 1)
    pieces = Pieces(values.astype(dtype)[:, None], columns[:, None], rows)
    return SparseMatrix(pieces, None, jnp.searchsorted(rows, jnp.arange(n + 1)), (n, d), x.nse)
