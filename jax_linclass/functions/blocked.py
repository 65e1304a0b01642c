"""The core's gradient as a CPU takes it fastest: by blocks of rows, so that x is read only once."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jax_linclass.core import gradients
from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.staging import FEWEST_SLAB_ROWS, row_entries
from jax_linclass.runtime.arrays import materialised
from jax_linclass.runtime.control import combine

BLOCK_BYTES = 2**23  # stays in cache between the two products, and still occupies every core


class _ByRows(NamedTuple):
    """x, with `r @ x` kept in the order that reads it row by row. XLA would turn it round."""

    x: Float[Array, "n d"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    def __matmul__(self, w: Array) -> Array:
        return self.x @ w

    def __rmatmul__(self, r: Array) -> Array:
        return materialised(r @ self.x)


def grad_in_blocks(
    params: Params, x: Matrix, y: Array, l2: ArrayLike, weight: Array, kind: str
) -> Params:
    if not isinstance(x, jax.Array):
        return gradients.grad(params, x, y, l2, weight, kind)
    (n, d), k = x.shape, len(params.b)
    size = BLOCK_BYTES // (params.w.dtype.itemsize * row_entries(d, k)) // 128 * 128

    def part(start: ArrayLike, length: int, l2: ArrayLike) -> Params:
        cut = partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=length)
        rows: Matrix = _ByRows(cut(x))
        return gradients.grad(params, rows, cut(y), l2, cut(weight) * (length / n), kind)

    def in_blocks() -> Params:
        n_full = (n - 1) // size
        last = part(n_full * size, n - n_full * size, l2)
        return jax.lax.fori_loop(
            0, n_full, lambda i, sum: combine(sum, part(i * size, size, 0.0)), last
        )

    at_once = partial(part, jnp.int32(0), n, l2)
    if not FEWEST_SLAB_ROWS <= size <= n // 2:
        return at_once()
    return jax.lax.platform_dependent(cpu=in_blocks, default=at_once)
