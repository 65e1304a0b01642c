"""The core's gradient, taken a block of rows at a time so that x is read from memory only once."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jax_linclass.core import gradients
from jax_linclass.core.model import Params

BLOCK_BYTES = int(__import__("os").environ.get("BB", 2**21))


@partial(jax.jit, static_argnames="kind")
def grad(
    params: Params,
    x: Any,
    y: Any,
    l2: Any = 0.0,
    sample_weight: Any = None,
    total_weight: Any = None,
    **options: Any,
) -> Params:
    n, d = x.shape
    size = BLOCK_BYTES // (4 * d)
    if n < 4 * size:
        return gradients.grad(params, x, y, l2, sample_weight, total_weight=total_weight, **options)
    if total_weight is None:
        total_weight = n if sample_weight is None else sample_weight.sum()

    def part(start: Any, size: int, l2: Any) -> Params:
        rows = jax.tree.map(
            lambda a: jax.lax.dynamic_slice_in_dim(a, start, size), (x, y, sample_weight)
        )
        return gradients.grad(params, *rows[:2], l2, rows[2], total_weight=total_weight, **options)

    def add(number: Any, total: Params) -> Params:
        return jax.tree.map(jnp.add, total, part(number * size, size, 0.0))

    n_full = (n - 1) // size
    return jax.lax.fori_loop(0, n_full, add, part(n_full * size, n - n_full * size, l2))
