"""The core's gradient, a block of rows at a time, so that a CPU reads x from memory only once."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from jax_linclass.core import gradients
from jax_linclass.core.model import Params

BLOCK_BYTES = 2**23  # stays in cache between the two products, and still occupies every core
FEWEST_ROWS = 512  # in shorter blocks, adding up the results costs more than the cache saves


@partial(jax.jit, static_argnames="kind")
def grad(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    l2: Float[ArrayLike, "*d"] = 0.0,
    sample_weight: Float[Array, " n"] | None = None,
    kind: str = "cross_entropy",
    total_weight: Float[ArrayLike, ""] | None = None,
) -> Params:
    (n, d), k = x.shape, len(params.b)
    size = BLOCK_BYTES // (params.w.dtype.itemsize * (d + 3 * k + 8)) // 128 * 128
    if total_weight is None:
        total_weight = n if sample_weight is None else sample_weight.sum()

    def over(rows: tuple, l2: Any) -> Params:
        return gradients.grad(params, rows[0], rows[1], l2, rows[2], kind, total_weight)

    def block(start: Any, length: int) -> tuple:
        cut = partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=length)
        return jax.tree.map(cut, (x, y, sample_weight))

    def add_block(number: Array, total: Params) -> Params:
        return jax.tree.map(jnp.add, total, over(block(number * size, size), 0.0))

    def in_blocks() -> Params:
        n_full = (n - 1) // size
        last = over(block(n_full * size, n - n_full * size), l2)
        return jax.lax.fori_loop(0, n_full, add_block, last)

    at_once = partial(over, (x, y, sample_weight), l2)
    if not isinstance(x, jax.Array) or not FEWEST_ROWS <= size <= n // 2:
        return at_once()
    return jax.lax.platform_dependent(cpu=in_blocks, default=at_once)
