"""Weighted Gram matrices of the design matrix, A' diag(h) A, and the loss's Hessian from them."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np
from jaxtyping import Float, Int

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.core.losses import PerClass
from jax_linclass.rows.design import Design
from jax_linclass.runtime.arrays import materialised, on_host, set_at, times_transposed
from jax_linclass.runtime.linalg import Square
from jax_linclass.runtime.trees import fold, total

T = TypeVar("T")
Transposed = Float[Array, "*k m rows"]  # A', or one for each class

PIECE_ENTRIES = 2**23  # the most that a product holds of its rows at once
CACHED_ENTRIES = 2**17


def gram(a: Transposed, h: Float[Array, " rows"]) -> Square:
    """h must not be negative."""
    if on_host(a):  # BLAS has a symmetric product, at half the cost
        return times_transposed(weighted := a * np.sqrt(h), weighted)
    return times_transposed(materialised(a * h), a)


def grams(a: Transposed, h: Float[Array, "*lines rows"]) -> Float[Array, "*lines m m"]:
    """One for each line of weights, which all share the products of the columns."""
    one, other = np.tril_indices(len(a))
    place = np.zeros((len(a), len(a)), np.int32)
    place[one, other] = place[other, one] = np.arange(len(one))
    products = times_transposed(h.reshape(-1, h.shape[-1]), a[one] * a[other])
    return products.take(place, axis=-1).reshape(*h.shape[:-1], *place.shape)


def row_hessians(p: PerClass) -> Float[Array, "k k *rows"]:
    """diag(p) - p p', with each diagonal entry as the sum of the others, which keeps its digits."""
    xp, own = namespace(p), np.eye(len(p), dtype=bool).reshape(len(p), len(p), *[1] * (p.ndim - 1))
    if len(p) == 2:
        return (p[0] * p[1])[None, None]
    between = xp.where(own, 0, p * p[:, None])
    return xp.where(own, between.sum(axis=0), -between)


def kronecker_gram(a: Transposed, h: Float[Array, "k k *fits rows"]) -> Square:
    """The sum over the rows of h (x) a a', in the order of `theta.ravel()`, for any small h."""
    xp, order = namespace(h), len(h) * len(a)
    blocks = grams(a, h) if h[..., 0].size >= len(a) else times_transposed(a * h[..., None, :], a)
    return xp.moveaxis(blocks, (0, 1), (-4, -2)).reshape(*h.shape[2:-1], order, order)


def loss_hessian(a: Transposed, p: PerClass, weight: Float[Array, " rows"]) -> Square:
    """The same for diag(p) - p p'. Between classes it is -(p a) (p a)', which is one product."""
    xp, (k, m) = namespace(p), (len(p), a.shape[-2])
    if k == 2:
        return gram(a.reshape(m, -1), p[0] * p[1] * weight)
    stacked = (a * (p * xp.sqrt(weight))[:, None]).reshape(k * m, -1)
    hessian, own = (-times_transposed(stacked, stacked)).reshape(k, m, k, m), np.arange(k)
    if a.ndim == 2 and on_host(a):  # the blocks of a row add up to zero
        hessian[own, :, own] = 0
        within = -hessian.sum(axis=2)
    else:
        others = (1 - np.eye(k, dtype=p.dtype)) @ p
        within = times_transposed(a * (p * others * weight)[:, None], a)
    if on_host(a):
        return set_at(hessian, (own, slice(None), own), within).reshape(k * m, k * m)
    is_own = np.eye(k, dtype=bool)[:, None, :, None]
    return xp.where(is_own, within[:, :, None], hessian).reshape(k * m, k * m)


def picked_hessian(
    a: Transposed, classes: Int[Array, " order"], p: PerClass, weight: Float[Array, " rows"]
) -> Square:
    """The same among single weights, each with its column in `a`. Their classes are in order."""
    xp, likely = namespace(p), p > 0.5
    others = xp.where(likely, xp.where(likely, 0, p).sum(axis=0), 1 - p)  # with all its digits
    stacked, h = a * (p * xp.sqrt(weight))[classes], p * others * weight
    hessian = -times_transposed(stacked, stacked)
    if not on_host(a):
        return xp.where(classes[:, None] == classes, times_transposed(a * h[classes], a), hessian)
    for c, (start, end) in enumerate(pairwise(classes.searchsorted(np.arange(len(p) + 1)))):
        hessian[start:end, start:end] = gram(a[start:end], h[c])
    return hessian


def in_pieces(
    product: Callable[..., T], design: Design, weight: Array, width: int, *lines: Array
) -> T:
    """The sum of `product(A', weight, *lines)` over a few rows at a time.

    `width` is how many entries the product holds for each row.
    """
    n, on_numpy = weight.shape[-1], on_host(weight)
    size = max(PIECE_ENTRIES // width, 256)
    size = min(size, max(CACHED_ENTRIES // width, 4 * width)) if on_numpy else size
    if n <= size:
        return product(design.dense(), weight, *lines)
    count = -(-n // size)
    size = -(-n // count)
    if on_numpy:
        return total(
            product(design.dense(rows), weight[..., rows], *(line[..., rows] for line in lines))
            for rows in (slice(start, start + size) for start in range(0, n, size))
        )

    def piece(rows: Array) -> T:
        own = (line.take(rows, axis=-1, mode="clip") for line in (weight, *lines))
        return product(design.dense(rows), next(own) * (rows < n), *own)

    return fold(piece, namespace(weight).arange(count * size).reshape(count, size))
