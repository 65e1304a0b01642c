"""Weighted Gram matrices of the scaled columns and a column of ones, whole or from a sample."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

import numpy as np
from jaxtyping import Array, Float, Int

from jax_linclass.core.arrays import namespace
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Block, Stack, times_rows
from jax_linclass.rows.sparse import Sparse
from jax_linclass.runtime.arrays import appended, eps_of, materialised, on_host, set_at
from jax_linclass.runtime.control import each, fold, known_true
from jax_linclass.solver.problem import PerRow, Scale
from jax_linclass.solver.tails import derivatives

T = TypeVar("T")
Design = Float[Array, "m d+1"]

PIECE_ENTRIES = 2**22  # the most of a sparse matrix or of a product that is held densely at once
FEWEST_PIECE_ROWS = 256
CACHED_ENTRIES = 2**16


def design(x: Float[Array, "m d"], scale: Scale) -> Design:
    return appended(x * (1 / scale[:-1]), 1)


def gram(rows: Design, h: Float[Array, " m"]) -> Float[Array, "d+1 d+1"]:
    """sum_i h_i x_i x_i'."""
    if on_host(rows) and known_true(h.min() >= 0):  # BLAS has a symmetric product, at half the cost
        weighted = rows * np.sqrt(h)[:, None]
        return weighted.T @ weighted
    return materialised(rows.T * h) @ rows  # XLA's faster kernel needs this layout


def grams(rows: Design, h: Float[Array, "J m"], lanes: bool = False) -> Float[Array, "J d+1 d+1"]:
    """One for each line of weights. Many lines, or `lanes` of a vmap, share the rows' products."""
    m, order = rows.shape
    if (lanes or order <= len(h)) and m * order**2 <= PIECE_ENTRIES:
        if on_host(rows):  # which pays for each product, and not for picking them
            one, other, place = pairs_of(order)
            columns = rows.T.copy()
            return (h @ (columns[one] * columns[other]).T)[:, place]
        return (h @ (rows[:, :, None] * rows[:, None]).reshape(m, -1)).reshape(-1, order, order)
    if len(h) > 1 and h.size * order <= PIECE_ENTRIES // 8:
        weighted = (h[:, None, :] * rows.T).reshape(-1, m)
        return (weighted @ rows).reshape(-1, order, order)
    return each(lambda line: gram(rows, line), h)


@lru_cache(32)
def pairs_of(order: int) -> tuple[Matrix, Matrix, Matrix]:
    """The entries of a symmetric matrix, each once, and for every entry its place among those."""
    one, other = np.array(np.tril_indices(order), np.int32)  # the same with or without x64
    place = np.zeros((order, order), np.int32)
    place[one, other] = place[other, one] = np.arange(len(one))
    return one, other, place


def row_hessians(z: PerRow, weight: Float[Array, " rows"]) -> Float[Array, "pairs rows"]:
    """Each row's weighted second derivative in its logits, by `pairs_of`."""
    row, (one, other, place) = derivatives(z), pairs_of(len(z))
    if len(z) == 1:
        return row.curvature() * weight
    between = (row.p * -weight)[one] * row.p[other]
    return set_at(between, place.diagonal(), row.curvature() * weight, reuse=True)


def kronecker_gram(
    rows: Design, h: Float[Array, "pairs m"], lanes: bool = False
) -> Float[Array, "k*(d+1) k*(d+1)"]:
    """sum_i h_i (x) x_i x_i', for symmetric h_i by `pairs_of`, in the order of `theta.ravel()`."""
    k, order, blocks = math.isqrt(2 * len(h)), rows.shape[1], grams(rows, h, lanes)
    if k == 1:
        return blocks[0]
    return blocks[pairs_of(k)[2]].transpose(0, 2, 1, 3).reshape(k * order, k * order)


def over_rows(
    product: Callable[..., T], x: Matrix, scale: Scale, h: Float[Array, "*J rows"], copies: int = 1
) -> T:
    """`product(design, h)` for a block's x, a few rows at a time if it is sparse or if `product`
    makes many `copies` of it."""
    xp, n = namespace(h), h.shape[-1]
    size = min(n, max(PIECE_ENTRIES // (copies * len(scale)), FEWEST_PIECE_ROWS))
    if not isinstance(x, Sparse) and (copies == 1 or size == n):
        return product(design(x, scale), h)

    def piece(rows: Array) -> T:
        within = xp.minimum(rows, n - 1)
        values = x.dense_rows(rows) if isinstance(x, Sparse) else x[within]
        return product(design(values, scale), h[..., within] * (rows < n))

    return fold(piece, xp.arange(-(-n // size) * size).reshape(-1, size))


def row_lengths(block: Block, scale: Scale) -> Float[Array, " rows"]:
    """A rare dummy column has a small scale, so its rows are long, and samples include them."""
    if block.length is not None:
        return block.length
    return 1 + times_rows(1 / scale[None, :-1], abs(block.x))[0]


def spread_sample(stack: Stack, scale: Scale, size: int) -> Block:
    """Distinct rows with their own weights."""
    places, factor = draw(stack.map(lambda block: row_lengths(block, scale) * block.weight), size)
    block, xp = stack.take(places), namespace(factor)
    fresh = (factor > 0) & (places != xp.append(-1, places[:-1]))
    return block._replace(weight=xp.where(fresh, block.weight, 0))


def over_sample(fn: Callable[..., T], score: Float[Array, " n"], size: int, order: int) -> T:
    """The sum of `fn(places, factor)` over a `draw`, which NumPy takes in pieces that suit the
    cache: fresh memory for the whole sample would cost more than its products."""
    least = max(CACHED_ENTRIES // order, 2 * order) if on_host(score) else size
    n_pieces = math.gcd(size, 2 ** int(math.log2(max(size // least, 1))))
    pieces = tuple(part.reshape(n_pieces, -1) for part in draw(score, size))
    return fold(lambda piece: fn(*piece), pieces, heavy=True)


def draw(score: Float[Array, " n"], size: int) -> tuple[Int[Array, " size"], Float[Array, " size"]]:
    """Places with chances in proportion to `score`, and 1 / chance, which is 0 for a blank.

    This is Madow's systematic sampling, so it needs no key and the same data gives the same fit.
    """
    xp = namespace(score)
    score = score / (score.sum() + float(np.finfo(score.dtype).tiny))
    certain = score * size >= 1
    rest, n_rest = (score * ~certain).sum() + eps_of(score), size - certain.sum(dtype=score.dtype)
    chance = xp.where(certain, 1, xp.minimum(score * (n_rest / rest), 1))
    places = xp.searchsorted(xp.cumsum(chance), xp.arange(size, dtype=score.dtype) + 0.5)
    chance = appended(chance, 0)[places]
    # A row with no chance can be hit only through rounding in the running sum.
    return places, xp.where(chance > 0, 1 / chance, 0)
