"""The design matrix A: the shifted columns of x, each scaled to a mean size near 1, and then ones.

It has m = d + 1 columns. Rows run along the last axis of every result, where a softmax over a few
classes vectorises well. Leading axes are kept.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.sparse import Sparse
from jax_linclass.runtime.arrays import appended, on_host, times_transposed

Columns = Int[Array, " chosen"]  # distinct and ascending, and the last is the column of ones

FEWEST_LONG_COLUMNS = 200
TRANSPOSED_ENTRIES = 2**15  # at a time, so that they stay in cache


class Explicit(NamedTuple):
    """A, written out. That takes a copy of x, and then each product is one call."""

    transposed: Float[Array, "m rows"]

    @property
    def n_columns(self) -> int:
        return len(self.transposed)

    def times(self, theta: Float[Array, "*lines m"]) -> Float[Array, "*lines rows"]:
        """A theta."""
        return _by_lines(theta, self.transposed)

    def pull_back(self, slopes: Float[Array, "*lines rows"]) -> Float[Array, "*lines m"]:
        """A' slopes: from derivatives in the logits to derivatives in the parameters."""
        return _by_lines(slopes, self.transposed.T)

    def absolute(self) -> "Explicit":
        return Explicit(abs(self.transposed))

    def squared(self) -> "Explicit":
        return Explicit(self.transposed * self.transposed)

    def restricted(self, columns: Columns) -> "Explicit":
        if on_host(self.transposed) and self.transposed.flags.f_contiguous:
            return Explicit(self.transposed.T.take(columns, axis=1).T)
        return Explicit(self.transposed[columns])

    def dense(self, rows: Int[Array, " r"] | slice = slice(None)) -> Float[Array, "m r"]:
        """A', for some rows."""
        return self.transposed[:, rows]


class Implicit(NamedTuple):
    """The same, with x left as it is: the scaling goes to the parameters instead."""

    x: Matrix  # (rows, d), an array or `Sparse`
    unit: Float[Array, " d"]  # one over each column's scale

    @property
    def n_columns(self) -> int:
        return len(self.unit) + 1

    def times(self, theta: Float[Array, "*lines m"]) -> Float[Array, "*lines rows"]:
        x, w = self.x, (theta[..., :-1] * self.unit).reshape(theta[..., 0].size, -1)
        if isinstance(x, Sparse):
            product = x.times_transposed(w)
        elif on_host(w) and 1 < len(w) < x.shape[1]:  # BLAS is quicker this way round
            product = (x @ w.T.copy()).T.copy()
        else:
            product = times_transposed(w, x)
        return product.reshape(*theta.shape[:-1], -1) + theta[..., -1:]

    def pull_back(self, slopes: Float[Array, "*lines rows"]) -> Float[Array, "*lines m"]:
        products, sums = _by_lines(slopes, self.x), slopes.sum(axis=-1, keepdims=True)
        if not on_host(slopes):
            return jnp.concatenate([products * self.unit, sums], axis=-1)
        result = np.empty((*slopes.shape[:-1], self.n_columns), slopes.dtype)
        result[..., :-1], result[..., -1:] = products, sums
        result[..., :-1] *= self.unit
        return result

    def absolute(self) -> "Implicit":
        return Implicit(abs(self.x), self.unit)

    def squared(self) -> "Implicit":
        if isinstance(self.x, Sparse):  # which would have to look up each entry's unit
            return Implicit(self.x**2, self.unit**2)
        return Implicit((self.x * self.unit) ** 2, namespace(self.unit).ones_like(self.unit))

    def restricted(self, columns: Columns) -> "Implicit":
        x, own = self.x, columns[:-1]
        if not len(own):
            nothing = namespace(self.unit).zeros((x.shape[0], 0), self.unit.dtype)
            return Implicit(nothing, self.unit[:0])
        if isinstance(x, Sparse):
            return Implicit(x.columns(own), self.unit[own])
        by_rows = on_host(x) and x.flags.c_contiguous  # where `take` is four times as quick
        return Implicit(x.take(own, axis=1) if by_rows else x[:, own], self.unit[own])

    def dense(self, rows: Int[Array, " r"] | slice = slice(None)) -> Float[Array, "m r"]:
        x = self.x.dense_rows(rows) if isinstance(self.x, Sparse) else self.x[rows]
        if not on_host(x):
            return appended(x * self.unit, 1).T
        return written_out(x, self.unit)


def written_out(x: Matrix, unit: Matrix, shift: Matrix = None) -> Matrix:
    """A', in the type of `unit`, laid out so that NumPy's loops run along a long axis."""
    (n, d), by_columns = x.shape, x.shape[1] < FEWEST_LONG_COLUMNS
    values = np.empty((d + 1, n), unit.dtype, "C" if by_columns else "F")
    size = max(TRANSPOSED_ENTRIES // (d + 1), 1)
    for start in range(0, n, size):
        part = x[start : start + size]
        values[:-1, start : start + size] = (part if shift is None else part - shift).T
    if (unit != 1).any():
        values[:-1] *= unit[:, None]
    values[-1] = 1
    return values


Design = Explicit | Implicit


def _by_lines(lines: Array, matrix: Matrix) -> Array:
    """One product for all the lines, however many axes they have."""
    if lines.ndim == 2:
        return lines @ matrix
    return (lines.reshape(-1, lines.shape[-1]) @ matrix).reshape(*lines.shape[:-1], -1)
