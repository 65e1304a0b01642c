"""Columns that others already span, and the ties that give them the shortest weights.

A column is spanned if what the others leave of it, on the rows themselves, is rounding. A Gram
matrix cannot tell that from one part in 1e8, so the columns are made orthogonal in several passes.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.arrays import eps_of, on_host, times_transposed
from jax_linclass.runtime.linalg import JITTER_IN_EPS, Square, inverse_root, solve_lower
from jax_linclass.solver import gram
from jax_linclass.solver.hessian import Selection
from jax_linclass.solver.objective import PerColumn, Problem

T = TypeVar("T")
Line = Float[Array, " chosen"]

N_PASSES = 3
STORED_ROUNDINGS = 4  # a column that was worked out from others has been rounded a few times
COMPUTED_POWER, NEGLIGIBLE_POWER = 0.85, 0.6  # of eps: in a product, and in a null vector
SIGNIFICANT = 5  # standard errors


class _Frame(NamedTuple):
    """The columns that are looked at, in units that one huge cell cannot distort."""

    selection: Selection
    unit: Line  # 0 for a column to leave out

    def over(self, product: Callable[..., T], block: Block, *lines: Array) -> T:
        """`product(A', counted, *lines)`, for rows of length 1, so that none drowns the others."""

        def of_unit_rows(a: gram.Transposed, *rest: Array) -> T:
            a = a * self.unit[:, None]
            return product(a / (abs(a).sum(axis=0) + np.finfo(a.dtype).tiny), *rest)

        return _in_pieces(of_unit_rows, block, self.selection, *lines)


def find_ties(
    rows: Rows,
    problem: Problem,
    selection: Selection,
    considered: Bool[Array, " m"],
    cost: PerColumn,
    data_eps: float,
) -> Float[Array, "chosen m"]:
    """A row for each `considered` column that earlier ones span, and zeros for the others.

    Along each direction that changes no logit, the sum of `cost * theta**2` is least where the tie
    is zero. `data_eps` is that of the type in which x came.
    """
    xp, considered = namespace(problem.l2), selection.of(considered)
    logs, counts = rows.reduce(_block_logs, selection, copies=True)
    frame = _Frame(selection, considered * xp.exp(-logs / xp.maximum(counts, 1)))
    size = xp.sqrt(rows.reduce(_block_squares, frame, copies=True))
    raw_size = size + size[-1] * selection.of(problem.shift) * frame.unit
    size, eps = xp.where(size > 0, size, 1), eps_of(size)
    computed = eps**COMPUTED_POWER * size
    rounding = xp.hypot(computed, STORED_ROUNDINGS * data_eps * raw_size)

    def orthogonalised(_: int, basis: Square) -> Square:
        ridge, jitter = basis * rounding, None if on_host(basis) else JITTER_IN_EPS * eps * 4
        matrix = rows.reduce(_block_gram, frame, basis, copies=True) + ridge @ ridge.T
        return inverse_root(matrix, jitter=jitter)[0] @ basis

    basis = xp.eye(len(size), dtype=size.dtype)
    if not on_host(basis):
        basis = jax.lax.fori_loop(0, N_PASSES, orthogonalised, basis)
    for count in range(N_PASSES * on_host(basis)):
        basis = orthogonalised(count, basis)
    # Each row of the basis has length 1: on the rows of x, or else in their rounding.
    dependent = considered & (((basis * rounding) ** 2).sum(axis=1) > 0.5)
    if data_eps > eps:  # what is left within the data's own rounding counts, if the labels use it
        left, score, variance = rows.reduce(_block_left, frame, basis, problem.prior, copies=True)
        told = (score * score > SIGNIFICANT**2 * variance).any(axis=0)
        dependent &= ~(told & (left > ((basis * computed) ** 2).sum(axis=1)))

    # In echelon form, null vectors that have no column in common do not mix.
    null = basis * size * dependent[:, None]
    null = solve_lower(
        xp.where(dependent & dependent[:, None], null, np.eye(len(size), dtype=size.dtype)), null
    )
    # Rounding left in a column of tiny units would pass for a large share of the norm.
    large = abs(null) > data_eps**NEGLIGIBLE_POWER * abs(null).max(axis=1, keepdims=True)
    ties = xp.where(large, null * (frame.unit / size), 0)
    # A penalty that has a hold on the direction needs no help.
    ties = xp.where(((ties * ties) @ (selection.of(problem.l2) - 1e-4) < 0)[:, None], ties, 0)
    ties = ties * selection.of(cost)
    ties = ties / (abs(ties).max(axis=1, keepdims=True) + np.finfo(size.dtype).tiny)
    return selection.widened(ties, len(ties), len(cost))


def _in_pieces(product: Callable[..., T], block: Block, selection: Selection, *lines: Array) -> T:
    design = selection.design(block)
    counted = (block.weight > 0).astype(block.weight.dtype)
    return gram.in_pieces(product, design, counted, design.n_columns, *lines)


def _block_logs(block: Block, selection: Selection) -> tuple[Line, Line]:
    """For geometric means."""

    def logs(a: gram.Transposed, counted: Array) -> tuple[Line, Line]:
        xp, used = namespace(counted), (a != 0) * counted
        return (xp.log(xp.where(used > 0, abs(a), 1))).sum(axis=1), used.sum(axis=1)

    return _in_pieces(logs, block, selection)


def _block_squares(block: Block, frame: _Frame) -> Line:
    return frame.over(lambda a, counted: (a * a * counted).sum(axis=1), block)


def _block_gram(block: Block, frame: _Frame, basis: Square) -> Square:
    def product(a: gram.Transposed, counted: Array) -> Square:
        return times_transposed(left := basis @ (a * counted), left)

    return frame.over(product, block)


def _block_left(block: Block, frame: _Frame, basis: Square, prior: Array) -> tuple:
    """Of each basis vector: its square on the rows, and a score test against the labels."""

    def product(a: gram.Transposed, counted: Array, surprise: Array) -> tuple:
        left = (basis @ a * counted).T
        return (left**2).sum(axis=0), surprise @ left, surprise**2 @ left**2

    k = 1 if len(prior) == 2 else len(prior)
    return frame.over(product, block, block.targets(k) - prior[-k:, None])
