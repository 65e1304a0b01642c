"""Samples of the rows that give nearly the same Hessian as all of them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jax_linclass.core.arrays import Array
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.profile import HOST
from jax_linclass.runtime.threads import in_threads, n_threads
from jax_linclass.solver.objective import Probabilities, row_curvature

THREADED_PRODUCTS = 2**26
EVEN_SHARE = 0.1  # of a sample is drawn evenly, so that no row's weight is inflated by much


class Draw(NamedTuple):
    places: Matrix  # distinct
    inflation: Matrix  # one over each row's chance of being drawn


def draw_rows(rows: Rows, at: Probabilities, size: int) -> Draw | None:
    """By their curvature times their length. None stands for all, and if NumPy cannot pick."""
    if (host := rows.host) is None or size >= len(host.source.y):
        return None
    score = host.map(lambda block: row_curvature(at, block).sum(axis=0))
    score *= host.lengths
    return draw(score, size)


def sample(rows: Rows, drawn: Draw | None, order: int) -> Rows:
    """The rows with inflated weights, in blocks that suit a matrix of this order."""
    if (host := rows.host) is None:
        return rows
    size = max(HOST.cache_entries // order, 4 * order)
    if drawn is None:
        return host if len(host.blocks[0].y) >= 2 * order else host.in_blocks_of(size)
    places, inflation = drawn.places, drawn.inflation.astype(host.unit.dtype)

    def taken(part: Matrix) -> Block:
        block = host.take(places[part])
        return block._replace(weight=block.weight * inflation[part], inflation=inflation[part])

    count = -(-len(places) // size)
    if len(places) * order**2 > THREADED_PRODUCTS:
        count = min(-(-count // n_threads()) * n_threads(), len(places))
    parts = np.array_split(np.arange(len(places)), count)
    return host.with_blocks(in_threads(taken, parts))


def draw(score: Float[Array, " n"], size: int) -> Draw:
    """About `size` places, with chances in proportion to `score`, which is used up.

    A low-discrepancy sequence stands in for random numbers, so the same data gives the same fit.
    """
    if size >= (n := len(score)):
        return Draw(np.arange(n), np.ones_like(score))
    total = float(score.sum())
    chance = np.multiply(score, size / total, out=score) if 0 < total < np.inf else np.zeros(n)
    chance += EVEN_SHARE * size / n
    if len(certain := chance[chance > 1]):  # what they cannot use goes to the others
        chance *= max((size - len(certain)) / ((1 + EVEN_SHARE) * size - float(certain.sum())), 1)
    places = np.flatnonzero(chance > _spread_evenly(n))
    return Draw(places, 1 / np.minimum(chance[places], 1))


def _spread_evenly(n: int) -> Matrix:
    """Multiples of the golden ratio, modulo 1."""
    multiples = np.arange(n, dtype=np.uint32)
    multiples *= np.uint32(2654435769)
    centred = np.multiply(multiples.view(np.int32), np.float32(2.0**-32), dtype=np.float32)
    return centred + np.float32(0.5)
