"""A diagonal for each class, for when matrices would cost too much.

A diagonal is blind to collinear columns. So each column is centred under its class's curvature, and
the busiest columns, or all, are rotated into a basis in which the mean class's Hessian is diagonal.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.core.losses import PerLogit, Scalar
from jax_linclass.rows.block import Block, Rows
from jax_linclass.rows.design import Columns, Design, Explicit
from jax_linclass.runtime.arrays import appended, eps_of, set_at
from jax_linclass.runtime.linalg import Square, eigenvectors
from jax_linclass.solver import gram
from jax_linclass.solver.objective import PerColumn, Problem, Theta

Curvature = Callable[[Block], PerLogit]  # each row's, weighted; a Partial

LOOSEST = 1e6  # past this, a column counts as having no penalty
MOST_BUSY_COLUMNS = 64
MOST_LEVELLING, LEVELLING_PER_FREEDOM = 10, 6  # the second is for one degree of freedom per row


class Rotation(NamedTuple):
    columns: Int[Array, " r"]
    basis: Float[Array, "r r"]


class Diagonal(NamedTuple):
    inverse: Theta  # one over each weight's curvature, once its class's bias has followed it
    mean: Theta  # how far the bias follows; 0 for the bias itself
    rotation: Rotation | None

    def solve(self, v: Theta) -> Theta:
        w = self.mean * -v[:, -1:]
        w += v
        if self.rotation is not None:
            columns, basis = self.rotation
            columns = columns if len(columns) < v.shape[1] - 1 else slice(-1)
            w = set_at(w, (..., columns), v[:, columns] @ basis - self.mean[:, columns] * v[:, -1:])
        w *= self.inverse
        w = set_at(w, (..., -1), w[:, -1] - namespace(w).vecdot(self.mean, w))
        return w if self.rotation is None else set_at(w, (..., columns), w[:, columns] @ basis.T)


def build_diagonal(
    rows: Rows, problem: Problem, h: Curvature, columns: Columns | None, levelled: bool = False
) -> Diagonal:
    """`columns` are those to rotate."""
    xp, rotation, l2, free = namespace(problem.l2), None, problem.l2, problem.free
    has_bias, weight = free[:, -1].any(), problem.total_weight
    if columns is not None:
        mean_gram, own = rows.reduce(_block_mean_gram, h, columns, copies=True), columns[:-1]
        basis = _shared_basis(mean_gram / weight, l2[own], has_bias) * free.any(axis=0)[own, None]
        rotation = Rotation(own, basis)
        l2 = set_at(l2.copy(), own, l2[own] @ basis**2)
        free = set_at(free.copy(), (..., own), free.any(axis=1, keepdims=True))
    first, second = rows.reduce(_block_moments, h, rotation, copies=True)
    eps, total = eps_of(first), first[:, -1:]
    mean = set_at(first * (has_bias / (total + eps**2 * weight)), (..., -1), 0)
    curvature = xp.maximum(second - first * mean, 4 * eps * second) / weight + l2
    if levelled and rotation is not None:
        rest = set_at(free & (l2 > 0), (..., rotation.columns), False)
        curvature *= _levelling(xp.where(rest, curvature / l2, 0), problem.n_rows)
    return Diagonal(xp.where(free & (curvature > 0), 1 / curvature, 0), mean, rotation)


def mean_squares(rows: Rows, problem: Problem) -> PerColumn:
    """As each column's mean size is about 1, this is about its size where it is not zero."""
    return rows.reduce(_block_squares, copies=True) / problem.n_rows


def busiest_columns(rows: Rows, problem: Problem, count: int) -> Columns:
    """Those that most rows use and that the penalty holds least, and then the bias."""
    xp, m, squares = namespace(problem.l2), len(problem.l2), mean_squares(rows, problem)
    looseness = xp.minimum(xp.sqrt(squares / problem.l2), LOOSEST)
    business = xp.where(squares > 0, xp.log1p(looseness) / squares, 0)[:-1]
    return appended(xp.sort(xp.argpartition(-business, min(count, m - 1) - 1)[:count]), m - 1)


def _levelling(stiffness: Theta, n_rows: Scalar) -> Theta:
    """Factors that make columns more alike, from their curvature over their penalty.

    Where columns outnumber rows, most directions change no logit, and only the penalty holds them.
    A plain gradient never enters those, but one that is scaled column by column does. The harm
    grows with the degrees of freedom that the diagonal counts. 0 marks a column to leave alone.
    """
    xp, counted = namespace(stiffness), stiffness > 0
    freedom = xp.where(counted, 1 - 1 / stiffness, 0).sum(axis=1, keepdims=True)
    most = xp.clip(LEVELLING_PER_FREEDOM * freedom / n_rows, 1, MOST_LEVELLING) ** 2
    return xp.where(counted, xp.fmin(stiffness.max(axis=1, keepdims=True) / stiffness, most), 1)


def _block_squares(block: Block) -> PerColumn:
    counted = (block.weight > 0).reshape(-1, len(block.y)).any(axis=0).astype(block.weight.dtype)
    return block.design.squared().pull_back(counted[None])[0]


def _restricted(design: Design, columns: Array) -> Design:
    return design if len(columns) == design.n_columns else design.restricted(columns)


def _block_mean_gram(block: Block, h: Curvature, columns: Columns) -> Square:
    design = _restricted(block.design, columns)
    return gram.in_pieces(gram.gram, design, h(block).mean(axis=0), len(columns))


def _block_moments(block: Block, curvature: Curvature, rotation: Rotation | None) -> tuple:
    h, m = curvature(block), block.design.n_columns

    def moments(design: Design, h: PerLogit) -> tuple[Theta, Theta]:
        return design.pull_back(h), design.squared().pull_back(h)

    if rotation is None:
        return moments(block.design, h)
    columns, basis = appended(rotation.columns, m - 1), rotation.basis

    def rotated(a: gram.Transposed, h: PerLogit) -> tuple[Theta, Theta]:
        return moments(Explicit(namespace(h).concatenate([basis.T @ a[:-1], a[-1:]])), h)

    own = gram.in_pieces(rotated, _restricted(block.design, columns), h, len(columns))
    if len(columns) == m:
        return own
    return tuple(set_at(a, (..., columns), b) for a, b in zip(moments(block.design, h), own))


def _shared_basis(mean_gram: Square, l2: Array, has_bias: Array) -> Square:
    """A basis in which the penalty and the mean class's centred Hessian are both diagonal."""
    xp, sums, total = namespace(mean_gram), mean_gram[-1, :-1], mean_gram[-1, -1]
    covariance = mean_gram[:-1, :-1] - xp.outer(sums, sums / total) * has_bias
    # The small ridge outweighs rounding, and orders the basis even where there is no penalty.
    size = mean_gram.diagonal()[:-1]
    unit = (l2 + float(np.sqrt(eps_of(size))) * xp.where(size > 0, size, 1)) ** -0.5
    return unit[:, None] * eigenvectors(covariance * unit * unit[:, None])
