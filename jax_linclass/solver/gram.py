"""Weighted Gram matrices of the scaled columns and a column of ones, whole or from a sample."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jax_linclass.data.rows import Block, dense_rows, each, fold, times_rows
from jax_linclass.data.sparse import SparseMatrix

Scale = Float[Array, " d+1"]
Design = Float[Array, "m d+1"]

PIECE_ENTRIES = 2**22  # the most of a sparse matrix or of a product that is held densely at once


def design(x: Any, scale: Scale) -> Design:
    return jnp.concatenate([x * (1 / scale[:-1]), jnp.ones((len(x), 1), scale.dtype)], axis=1)


def gram(rows: Design, h: Float[Array, " m"]) -> Float[Array, "d+1 d+1"]:
    """sum_i h_i x_i x_i'."""
    return jax.lax.optimization_barrier(rows.T * h) @ rows  # the faster kernel needs this layout


def grams(rows: Design, h: Float[Array, "J m"], lanes: bool = False) -> Float[Array, "J d+1 d+1"]:
    """One for each line of weights. Many lines, or `lanes` of a vmap, share the rows' products."""
    m, order = rows.shape
    if (lanes or order <= len(h)) and m * order**2 <= PIECE_ENTRIES:
        return (h @ (rows[:, :, None] * rows[:, None]).reshape(m, -1)).reshape(-1, order, order)
    if len(h) > 1 and h.size * order <= PIECE_ENTRIES // 8:
        weighted = (h[:, None, :] * rows.T).reshape(-1, m)
        return (weighted @ rows).reshape(-1, order, order)
    return each(lambda line: gram(rows, line), h)


def kronecker_gram(
    rows: Design, h: Float[Array, "k k m"], lanes: bool = False
) -> Float[Array, "k*(d+1) k*(d+1)"]:
    """sum_i h_i (x) x_i x_i', for symmetric h_i, in the order of `theta.ravel()`."""
    k, order = len(h), rows.shape[1]
    if k == 1:
        return grams(rows, h[0], lanes)[0]
    pairs = np.tril_indices(k)
    place = np.zeros((k, k), np.int32)
    place[pairs] = place[pairs[::-1]] = np.arange(len(pairs[0]))
    return grams(rows, h[pairs], lanes)[place].transpose(0, 2, 1, 3).reshape(k * order, k * order)


def over_rows(
    product: Callable, x: Any, scale: Scale, h: Float[Array, "*J rows"], copies: int = 1
) -> Any:
    """`product(design, h)` for a block's x, a few rows at a time if it is sparse or if `product`
    makes many `copies` of it."""
    n, is_sparse = h.shape[-1], isinstance(x, SparseMatrix)
    size = min(n, max(PIECE_ENTRIES // (copies * len(scale)), 256))
    if not is_sparse and (copies == 1 or size == n):
        return product(design(x, scale), h)

    def piece(rows: Int[Array, " size"]) -> Any:
        values = x.dense_rows(rows) if is_sparse else x.at[rows].get(mode="clip")
        return product(design(values, scale), h.at[..., rows].get(mode="fill", fill_value=0))

    return fold(piece, jnp.arange(-(-n // size) * size).reshape(-1, size))


def row_lengths(block: Block, scale: Scale) -> Float[Array, " rows"]:
    if block.note is not None:
        return block.note
    if isinstance(block.x, SparseMatrix):
        return 1 + times_rows(1 / scale[None, :-1], abs(block.x))[0]
    return 1 + (abs(block.x) * (1 / scale[:-1])).sum(axis=1)  # a product would copy x first


def spread_sample(blocks: Block, scale: Scale, size: int) -> Block:
    """Distinct rows with their own weights, drawn by size so that rare columns are among them."""
    score = (each(lambda block: row_lengths(block, scale), blocks) * blocks.weight).ravel()
    places, factor = _draw(score, size)
    rest = jax.tree.map(
        lambda a: a.reshape(-1, *a.shape[2:])[places], blocks._replace(x=None, note=None)
    )
    fresh = (factor > 0) & (places != jnp.append(-1, places[:-1]))
    return rest._replace(x=dense_rows(blocks.x, places), weight=jnp.where(fresh, rest.weight, 0))


def sample(
    blocks: Block, scale: Scale, score: Float[Array, " n"], size: int
) -> tuple[Design, Int[Array, " size"], Float[Array, " size"]]:
    """Distinct rows with chances in proportion to `score`: the rows, their places, 1 / chance."""
    places, factor = _draw(score, size)
    return design(dense_rows(blocks.x, places), scale), jnp.minimum(places, len(score) - 1), factor


def _draw(score: Float[Array, " n"], size: int) -> tuple[Int[Array, " size"], Array]:
    """The draw is systematic, so it needs no key and the same data always gives the same fit."""
    score = score / (score.sum() + jnp.finfo(score.dtype).tiny)
    certain = score * size >= 1
    rest = jnp.where(certain, 0, score).sum() + jnp.finfo(score.dtype).eps
    chance = jnp.where(certain, 1, jnp.minimum(score * (size - certain.sum()) / rest, 1))
    reached = jnp.cumsum(chance)
    places = jnp.searchsorted(reached, jnp.arange(size, dtype=score.dtype) + 0.5)
    chance = chance.at[places].get(mode="fill", fill_value=0)
    # A row with no chance can be hit only through rounding in the running sum.
    return places, jnp.where(chance > 0, 1 / chance, 0)
