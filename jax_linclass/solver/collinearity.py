"""Unpenalised columns that others already span: held still, then given the least-norm weights.

A column is spanned if what the others leave of it, on the rows themselves, is rounding. A Gram
matrix cannot tell that from one part in 1e8, so the columns are made orthogonal in several passes.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from jaxtyping import Array, Bool, Float

from jax_linclass.core.arrays import namespace
from jax_linclass.rows.block import Block, Rows, some_columns
from jax_linclass.runtime.arrays import add_at, eps_of, set_at
from jax_linclass.runtime.control import repeat
from jax_linclass.runtime.linalg import Square, inverse_root, least_squares, with_unit_diagonal
from jax_linclass.solver import gram
from jax_linclass.solver.curvature.exact import Columns, loosest_columns
from jax_linclass.solver.problem import Problem, Theta, class_targets

T = TypeVar("T")

N_PASSES = 3
STORED_ROUNDINGS = 4  # a column that was worked out from others has been rounded a few times
COMPUTED_POWER, NEGLIGIBLE_POWER = 0.85, 0.6  # of eps: in a product, and in a null vector
SIGNIFICANT = 5  # standard errors

Line = Float[Array, " m"]


class Redundancy(NamedTuple):
    columns: Columns  # those that were looked at
    dependent: Bool[Array, " m"]
    null: Square  # row j, if dependent: weights that change no logit, with 1 in column j alone

    def without(self, theta: Theta) -> Theta:
        """The same logits, with no weight on the dependent columns."""
        return add_at(theta, (..., self.columns), -theta[:, self.columns] @ self.null)


def no_redundancy(problem: Problem) -> Redundancy:
    xp = namespace(problem.scale)
    m, dtype = problem.plan.unpenalised, problem.scale.dtype
    return Redundancy(xp.arange(m, dtype=xp.int32), xp.zeros(m, bool), xp.zeros((m, m), dtype))


def find_redundancy(rows: Rows, problem: Problem) -> Redundancy:
    xp = namespace(problem.scale)
    plan, dtype = problem.plan, problem.scale.dtype
    columns = loosest_columns(problem, xp.zeros(problem.free.shape), plan.unpenalised)
    considered = (problem.unpenalised & problem.free.any(axis=0))[columns]
    logs, counts = rows.reduce(_block_logs, columns, problem.scale[columns], grain="block")
    # Geometric means, which one huge cell cannot move.
    scale = problem.scale[columns] * xp.exp(logs / xp.maximum(counts, 1))
    frame = _Frame(columns, scale, considered)

    def squares(basis: Square) -> Square:
        return rows.reduce(_block_gram, frame, basis, grain="block")

    identity = xp.eye(len(columns), dtype=dtype)
    size = xp.sqrt(xp.diag(squares(identity)))
    raw_size = size + size[-1] * abs(problem.shift[columns]) / scale
    computed = eps_of(size) ** COMPUTED_POWER * xp.where(size > 0, size, 1)
    rounding = xp.hypot(computed, STORED_ROUNDINGS * plan.data_eps * raw_size)

    def refine(_: int, basis: Square) -> Square:
        ridge = basis * rounding
        values = squares(basis) + ridge @ ridge.T
        unit = values.diagonal() ** -0.5
        return (inverse_root(with_unit_diagonal(values, unit))[0] * unit) @ basis

    # The bias goes first, so that it is a constant column that gives way.
    basis = xp.roll(repeat(N_PASSES, refine, xp.roll(identity, 1, axis=0) / size.max()), -1, axis=0)
    left, score, variance = rows.reduce(_block_left, frame, basis, problem.prior, grain="block")
    # What is left within the data's own rounding still counts, if the labels depend on it.
    told = (score * score > SIGNIFICANT**2 * variance).any(axis=0)
    told &= left > xp.sum((basis * computed) ** 2, axis=1)
    dependent = considered & (left < 0.5) & ~told
    null, dependent = _pivoted(basis * xp.where(size > 0, size, 1), dependent, plan.data_eps)
    unit = scale * xp.where(size > 0, size, 1)
    return Redundancy(columns.astype(xp.int32), dependent, null * unit[:, None] / unit)


class _Frame(NamedTuple):
    columns: Columns
    scale: Line
    considered: Bool[Array, " m"]

    def over(self, product: Callable[..., T], block: Block, lines: Array) -> T:
        """`product` of rows of length one, so that no row drowns the others."""

        xp = namespace(lines)

        def of_unit_rows(design: gram.Design, lines: Array) -> T:
            design = xp.where(self.considered, design, 0)
            length = abs(design).sum(axis=1, keepdims=True)
            return product(design / xp.where(length > 0, length, 1), lines)

        x = some_columns(block.x, self.columns[:-1])
        return gram.over_rows(of_unit_rows, x, self.scale, lines * (block.weight > 0))


def _block_logs(block: Block, columns: Columns, scale: Line) -> tuple[Line, Line]:
    xp = namespace(scale)

    def logs(design: gram.Design, counted: Array) -> tuple[Line, Line]:
        used = design != 0
        return counted @ xp.log(xp.where(used, abs(design), 1)), counted @ used

    counted = (block.weight > 0).astype(scale.dtype)
    return gram.over_rows(logs, some_columns(block.x, columns[:-1]), scale, counted)


def _block_gram(block: Block, frame: _Frame, basis: Square) -> Square:
    return frame.over(lambda rows, h: gram.gram(rows @ basis.T, h), block, 1 + 0 * block.weight)


def _block_left(block: Block, frame: _Frame, basis: Square, prior: Array) -> tuple:
    """Of each basis vector: its square on the rows, and a score test against the labels."""

    def product(rows: gram.Design, lines: Array) -> tuple:
        left, counted, surprise = rows @ basis.T, lines[0], lines[1:]
        return counted @ left**2, surprise @ left, surprise**2 @ left**2

    surprise = class_targets(block, len(prior)) - prior[:, None]
    return frame.over(
        product, block, namespace(prior).concatenate([1 + 0 * surprise[:1], surprise])
    )


def _pivoted(null: Square, dependent: Array, eps: float) -> tuple[Square, Bool[Array, " m"]]:
    """Gauss-Jordan elimination. Each null vector gives up its largest column, or the last of
    them, which leaves the others as far from dependence as can be."""
    xp = namespace(null)
    m = len(null)
    order = xp.argsort(~dependent, stable=True)

    def eliminate(i: int, carry: tuple) -> tuple:
        null, pivots = carry
        size = abs(null[i, :-1])
        pivot = xp.max(xp.where(size >= size.max() / 4, xp.arange(m - 1), 0))
        vector = null[i] / null[i, pivot]
        null = set_at(null - null[:, pivot, None] * vector, i, vector, reuse=True)
        return null, set_at(pivots, i, pivot.astype(pivots.dtype))

    start = xp.where(dependent[:, None], null, 0)[order], xp.full(m, m, xp.int32)
    null, pivots = repeat(dependent.sum(), eliminate, start)
    # Rounding left in a column of tiny units would pass for a large share of the norm.
    null = xp.where(abs(null) > eps**NEGLIGIBLE_POWER, null, 0)
    places = xp.arange(m)[:, None] == pivots
    return places.astype(null.dtype) @ null, places.any(axis=1)


def least_norm(theta: Theta, redundancy: Redundancy) -> Theta:
    """The same logits from the shortest weights. The bias is not part of the norm."""
    xp = namespace(theta)
    columns, dependent, null = redundancy
    stacked = xp.concatenate([null.T[:-1], xp.diag(~dependent).astype(null.dtype)])
    weights = xp.concatenate(
        [theta[:, columns[:-1]].T, xp.zeros((len(null), len(theta)), null.dtype)]
    )
    return add_at(theta, (..., columns), -least_squares(stacked, weights).T @ null)
