"""Weighted Gram matrices of the scaled columns and a column of ones, whole or from a sample."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jax_linclass.data.rows import Block, dense_rows, fold
from jax_linclass.data.sparse import SparseMatrix

Scale = Float[Array, "d+1"]
Design = Float[Array, "m d+1"]

PIECE_ENTRIES = 2**22  # the most of a sparse matrix or of a product that is held densely at once


def design(x: Float[Array, "m d"], scale: Scale) -> Design:
    return jnp.concatenate([x * (1 / scale[:-1]), jnp.ones_like(x[:, :1])], axis=1)


def gram(rows: Design, h: Float[Array, "m"]) -> Float[Array, "d+1 d+1"]:
    """sum_i h_i x_i x_i'."""
    return jax.lax.optimization_barrier(rows.T * h) @ rows  # the faster kernel needs this layout


def grams(rows: Design, h: Float[Array, "J m"]) -> Float[Array, "J d+1 d+1"]:
    """One for each line of weights."""
    m, order = rows.shape
    if order <= len(h) and m * order**2 <= PIECE_ENTRIES:
        return (h @ (rows[:, :, None] * rows[:, None]).reshape(m, -1)).reshape(-1, order, order)
    if h.size * order <= PIECE_ENTRIES // 8:
        weighted = (h[:, None, :] * rows.T).reshape(-1, m)
        return (weighted @ rows).reshape(-1, order, order)
    return jax.lax.map(lambda line: gram(rows, line), h)


def kronecker_gram(rows: Design, h: Float[Array, "k k m"]) -> Float[Array, "k*(d+1) k*(d+1)"]:
    """sum_i h_i (x) x_i x_i', for symmetric h_i, in the order of `theta.ravel()`."""
    k, order = len(h), rows.shape[1]
    if k == 1:
        return gram(rows, h[0, 0])
    pairs = [(a, c) for a in range(k) for c in range(a + 1)]
    place = [[max(a, c) * (max(a, c) + 1) // 2 + min(a, c) for c in range(k)] for a in range(k)]
    lower = grams(rows, h[tuple(jnp.array(pairs).T)])
    return lower[jnp.array(place)].transpose(0, 2, 1, 3).reshape(k * order, k * order)


def over_block(product: Callable, block: Block, scale: Scale, h: Float[Array, "*J rows"]) -> Array:
    """`product(design, h)` for a whole block; a sparse one is expanded a few rows at a time."""
    if not isinstance(block.x, SparseMatrix):
        return product(design(block.x, scale), h)
    x, n = block.x, len(block.weight)
    size = min(n, max(PIECE_ENTRIES // len(scale), 256))

    def piece(rows: Int[Array, "size"]) -> Array:
        weights = h.at[..., rows].get(mode="fill", fill_value=0)
        return product(design(x.dense_rows(rows), scale), weights)

    return fold(piece, jnp.arange(-(-n // size) * size).reshape(-1, size))


def sample(
    blocks: Block, scale: Scale, score: Float[Array, "n"], size: int
) -> tuple[Design, Int[Array, "size"], Float[Array, "size"]]:
    """Distinct rows with chances in proportion to `score`: the rows, their places, 1 / chance.

    The draw is systematic, so it needs no key and the same data always gives the same fit.
    """
    score = score / (score.sum() + jnp.finfo(score.dtype).tiny)
    certain = score * size >= 1
    rest = jnp.where(certain, 0, score).sum() + jnp.finfo(score.dtype).eps
    chance = jnp.where(certain, 1, jnp.minimum(score * (size - certain.sum()) / rest, 1))
    reached = jnp.cumsum(chance)
    places = jnp.searchsorted(reached, jnp.arange(size, dtype=score.dtype) + 0.5)
    chance = chance.at[places].get(mode="fill", fill_value=0)
    # A row with no chance can be hit only through rounding in the running sum.
    weight = jnp.where(chance > 0, 1 / chance, 0)
    return design(dense_rows(blocks.x, places), scale), jnp.minimum(places, len(score) - 1), weight
