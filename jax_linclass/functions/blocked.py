"""The core's gradient as a CPU takes it fastest: by blocks of rows, so that x is read only once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
from jaxtyping import Array, ArrayLike, Float

from jax_linclass.core import gradients
from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.staging import FEWEST_SLAB_ROWS, row_entries
from jax_linclass.runtime.arrays import materialised, times_transposed
from jax_linclass.runtime.control import combine

T = TypeVar("T")

SIZE_ROWS = 512
BLOCK_BYTES = 2**23  # stays in cache between the two products, and still occupies every core


class _ByRows(NamedTuple):
    """x, with `r @ x` kept in the order that reads it row by row. XLA would turn it round."""

    x: Float[Array, "n d"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    def __matmul__(self, w: Array) -> Array:
        return times_transposed(materialised(w.T), self.x).T  # whose derivative is `r @ x` too

    def __rmatmul__(self, r: Array) -> Array:
        return materialised(r @ self.x)


def in_blocks(
    formula: Callable[..., T],
    params: Params,
    x: Matrix,
    y: Array,
    l2: ArrayLike,
    weight: Array,
    kind: str,
) -> T:
    """For a formula that adds up over the rows."""
    if not isinstance(x, jax.Array):
        return formula(params, x, y, l2, weight, kind)
    (n, d), k = x.shape, len(params.b)
    size = BLOCK_BYTES // (params.w.dtype.itemsize * row_entries(d, k)) // 128 * 128

    def part(start: ArrayLike, length: int, l2: ArrayLike) -> T:
        cut = partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=length)
        return formula(params, _ByRows(cut(x)), cut(y), l2, cut(weight) * (length / n), kind)

    def blocked() -> T:
        n_full = (n - 1) // size
        last = part(n_full * size, n - n_full * size, l2)
        return jax.lax.fori_loop(
            0, n_full, lambda i, sum: combine(sum, part(i * size, size, 0.0)), last
        )

    at_once = partial(part, 0, n, l2)
    if not FEWEST_SLAB_ROWS <= size <= n // 2:
        return at_once()
    return jax.lax.platform_dependent(cpu=blocked, default=at_once)


def by_rows(formula: Callable[..., T], params: Params, x: Matrix, *rest: Matrix) -> T:
    """At once, so that in a step the loss and its gradient share their logits."""
    return formula(params, _ByRows(x) if isinstance(x, jax.Array) else x, *rest)


def sampled_term_sizes(
    params: Params, x: Matrix, y: Array, l2: ArrayLike, weight: Array, kind: str
) -> Params:
    """Rough sizes will do, and a few hundred rows give them."""
    stride = max(x.shape[0] // SIZE_ROWS, 1) if isinstance(x, jax.Array) else 1
    rows = (x, y, l2, weight) if stride == 1 else (x[::stride], y[::stride], l2, weight[::stride])
    return gradients.term_sizes(params, *rows, kind)
