"""A few columns of a sparse design matrix for each class, so that products skip all the others."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jax_linclass.core.arrays import Array
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.design import Implicit


class Picked(NamedTuple):
    """A design for parameters (k, chosen), whose columns differ from class to class."""

    blocks: Matrix  # (k rows, k chosen), block diagonal, by columns
    transposed: Matrix  # the same values
    n_columns: int

    def times(self, theta: Float[Array, "k chosen"]) -> Float[Array, "k rows"]:
        return (self.blocks @ theta.ravel()).reshape(len(theta), -1)

    def pull_back(self, slopes: Float[Array, "k rows"]) -> Float[Array, "k chosen"]:
        return (self.transposed @ slopes.ravel()).reshape(len(slopes), -1)

    def squared(self) -> "Picked":
        return Picked(squares := self.blocks.power(2), squares.T, self.n_columns)

    def grams(self, h: Float[Array, "k rows"]) -> Matrix:
        """A' diag(h) A for each class, as the blocks of one sparse matrix."""
        roots = self.blocks.copy()
        roots.data *= np.sqrt(h).ravel()[roots.indices]
        roots.eliminate_zeros()
        return roots.T @ roots


def by_columns(design: Implicit) -> Matrix:
    """The sparse design matrix, written out as CSC, and then an empty column."""
    x, n = design.x.csr.tocsc(), design.x.shape[0]
    values = np.append(x.data * design.unit.repeat(np.diff(x.indptr)), np.ones(n, x.dtype))
    rows = np.append(x.indices, np.arange(n, dtype=x.indices.dtype))
    starts = np.append(x.indptr, np.array([len(rows)] * 2, x.indptr.dtype))
    return sparse.csc_array((values, rows, starts), shape=(n, design.n_columns + 1))


def pick(columns: Matrix, places: Int[Array, "k chosen"], used: Bool[Array, "k chosen"]) -> Picked:
    """From the result of `by_columns`. Places that are not `used` stay empty."""
    (k, m), n = places.shape, columns.shape[0]
    part = columns[:, np.where(used, places, columns.shape[1] - 1).ravel()]
    first_rows = n * np.arange(k, dtype=np.int32 if n * k < 2**31 else np.int64)
    rows = part.indices + first_rows.repeat(np.diff(part.indptr[::m]))
    blocks = sparse.csc_array((part.data, rows, part.indptr), shape=(k * n, k * m))
    return Picked(blocks, blocks.T, m)
