"""A SciPy matrix that stands in for a dense `x`."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jax_linclass.core.arrays import Array
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.sparse import Sparse


class HostSparse(Sparse):
    def __init__(self, csr: Matrix) -> None:
        self.csr, self.shape = csr, csr.shape
        self._last_columns: tuple = None, None

    @cached_property
    def _transposed(self) -> Matrix:
        csr = self.csr
        return _sharing(sparse.csc_array, csr.shape[::-1], csr.data, csr.indices, csr.indptr)

    def times_transposed(self, w: Float[Array, "k d"]) -> Matrix:
        return np.ascontiguousarray((self.csr @ w.T).T)

    def __rmatmul__(self, r: Float[Array, "k n"]) -> Matrix:
        return (self._transposed @ r.T).T

    def __getitem__(self, rows: slice | np.ndarray) -> "HostSparse":
        if not isinstance(rows, slice):
            return HostSparse(self.csr[rows])
        starts = self.csr.indptr[rows.start : rows.stop + 1]
        shape, entries = (len(starts) - 1, self.shape[1]), slice(starts[0], starts[-1])
        arrays = self.csr.data[entries], self.csr.indices[entries], starts - starts[0]
        return HostSparse(_sharing(sparse.csr_array, shape, *arrays))

    def columns(self, columns: Int[Array, " m"]) -> "HostSparse":
        last_columns, last = self._last_columns
        if not np.array_equal(columns, last_columns):  # the same are asked for many times
            self._last_columns = columns, (last := HostSparse(self.csr[:, columns]))
        return last

    def dense_rows(self, rows: Int[Array, " m"] | slice) -> Matrix:
        return self.csr[rows].toarray()

    def astype(self, dtype: np.dtype) -> "HostSparse":
        return self._map(lambda values, _: values.astype(dtype, copy=False))

    def _map(self, change: Callable[[Array, Array], Array]) -> "HostSparse":
        csr = self.csr
        values = change(csr.data, csr.indices)
        return HostSparse(_sharing(sparse.csr_array, csr.shape, values, csr.indices, csr.indptr))


def _sharing(kind: type, shape: tuple, *arrays: Matrix) -> Matrix:
    """SciPy's constructors would check the arrays, and copy those that are views of larger ones."""
    matrix = kind(shape)
    matrix.data, matrix.indices, matrix.indptr = arrays
    return matrix
