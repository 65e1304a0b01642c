"""The core's sums over rows as a CPU takes them fastest, whatever the type of x."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
from jaxtyping import Array, ArrayLike, Float

from jax_linclass.core import gradients
from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.sparse import Transposed
from jax_linclass.rows.staging import FEWEST_SLAB_ROWS, row_entries
from jax_linclass.runtime.arrays import materialised, times_transposed
from jax_linclass.runtime.trees import combine

T = TypeVar("T")

SIZE_ROWS = 512
PART_ENTRIES = 2**17
BLOCK_BYTES = 2**23  # once widened: stays in cache, and still occupies every core


class _ByRows(NamedTuple):
    """x, with `r @ x` kept in the order that reads it row by row. XLA would turn it round."""

    x: Float[Array, "n d"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    @property
    def T(self) -> Transposed:
        return Transposed(self)

    def __matmul__(self, w: Array) -> Array:
        if self._is_half and w.shape[1] == 1:  # a sum widens x as it reads it, and a product first
            return (self.x * w.T).sum(axis=1, keepdims=True)
        if w.shape[1] == 1:
            return (self.x @ w[:, 0])[:, None]
        return times_transposed(materialised(w.T), self.x).T  # whose derivative is `r @ x` too

    def __rmatmul__(self, r: Array) -> Array:
        (n, d), x = self.x.shape, self.x
        if len(r) > 1:
            return materialised(r @ x)
        if self._is_half:
            x, r = jax.lax.optimization_barrier((x, r))  # or both sums would share a wide copy
            return (x * r.T).sum(axis=0, keepdims=True)
        # One line times x would be left to one core, so it is cut into equal parts.
        wanted = max(n * d // PART_ENTRIES, 1)
        parts = next((count for count in range(wanted, 8 * wanted) if n % count == 0), 1)
        return materialised(r.reshape(parts, 1, -1) @ x.reshape(parts, -1, d)).sum(axis=0)

    @property
    def _is_half(self) -> bool:
        return self.x.dtype.itemsize == 2


def over_rows(
    formula: Callable[..., T],
    params: Params,
    x: Matrix,
    y: Array,
    l2: ArrayLike,
    weight: Array,
    kind: str,
) -> T:
    """A formula that adds up over the rows. An x in half precision is widened a block at a time."""
    if not isinstance(x, jax.Array):
        return formula(params, x, y, l2, weight, kind)
    (n, d), k = x.shape, len(params.b)
    in_cache = BLOCK_BYTES // (params.w.dtype.itemsize * row_entries(d, k)) // 128 * 128
    size = max(in_cache, FEWEST_SLAB_ROWS)

    def part(start: ArrayLike, length: int, l2: ArrayLike) -> T:
        cut = partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=length)
        rows = _cut_as_bits(x, start, length).astype(params.w.dtype)
        return formula(params, _ByRows(rows), cut(y), l2, cut(weight) * (length / n), kind)

    def blocked() -> T:
        n_full = (n - 1) // size
        last = part(n_full * size, n - n_full * size, l2)
        return jax.lax.fori_loop(
            0, n_full, lambda i, sum: combine(sum, part(i * size, size, 0.0)), last
        )

    at_once = partial(formula, params, _ByRows(x), y, l2, weight, kind)
    # Copying a block out costs more than it saves, unless the copy also widens it. With one logit,
    # `_ByRows` widens x as it reads it.
    if x.dtype.itemsize > 2 or k == 1 or n < 2 * size:
        return at_once()
    return jax.lax.platform_dependent(cpu=blocked, default=at_once)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _cut_as_bits(x: Array, start: ArrayLike, length: int) -> Array:
    """Some rows in half precision. To cut them as numbers, XLA would widen all of x first."""
    bits = jax.lax.bitcast_convert_type(jax.lax.optimization_barrier((x, start))[0], "uint16")
    return jax.lax.bitcast_convert_type(jax.lax.dynamic_slice_in_dim(bits, start, length), x.dtype)


@_cut_as_bits.defjvp
def _cut_tangent(length: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    x, start = primals
    return _cut_as_bits(x, start, length), jax.lax.dynamic_slice_in_dim(tangents[0], start, length)


def sampled_term_sizes(
    params: Params, x: Matrix, y: Array, l2: ArrayLike, weight: Array, kind: str
) -> Params:
    """Rough sizes will do, and a few hundred rows give them."""
    stride = max(x.shape[0] // SIZE_ROWS, 1) if isinstance(x, jax.Array) else 1
    rows = (x, y, l2, weight) if stride == 1 else (x[::stride], y[::stride], l2, weight[::stride])
    return gradients.term_sizes(params, *rows, kind)
