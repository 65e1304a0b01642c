"""Unpenalised columns that others already span: held still, then given the least-norm weights.

A column is spanned if what the others leave of it, on the rows themselves, is rounding. A Gram
matrix cannot tell that from one part in 1e8, so the columns are made orthogonal in several passes.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from jax_linclass.core import losses
from jax_linclass.data.rows import Block, Rows, some_columns
from jax_linclass.data.tracing import unbatched_on_cpu, while_loop
from jax_linclass.solver import gram
from jax_linclass.solver.exact import Columns, loosest_columns
from jax_linclass.solver.factor import Square, inverse_root, with_unit_diagonal
from jax_linclass.solver.problem import Problem, Theta

N_PASSES = 3
STORED_ROUNDINGS = 4  # a column that was worked out from others has been rounded a few times
SIGNIFICANT = 5  # standard errors

Line = Float[Array, " m"]


class Redundancy(NamedTuple):
    columns: Columns  # those that were looked at
    dependent: Bool[Array, " m"]
    null: Square  # row j, if dependent: weights that change no logit, with 1 in column j alone

    def without(self, theta: Theta) -> Theta:
        """The same logits, with no weight on the dependent columns."""
        return theta.at[:, self.columns].add(-theta[:, self.columns] @ self.null)


def no_redundancy(problem: Problem) -> Redundancy:
    m, dtype = problem.plan.unpenalised, problem.scale.dtype
    return Redundancy(jnp.arange(m, dtype=jnp.int32), jnp.zeros(m, bool), jnp.zeros((m, m), dtype))


def find_redundancy(rows: Rows, problem: Problem) -> Redundancy:
    plan, dtype = problem.plan, problem.scale.dtype
    columns = loosest_columns(problem, jnp.zeros(problem.free.shape), plan.unpenalised)
    considered = (problem.unpenalised & problem.free.any(axis=0))[columns]
    logs, counts = rows.reduce(_block_logs, columns, problem.scale[columns], grain="block")
    # Geometric means, which one huge cell cannot move.
    scale = problem.scale[columns] * jnp.exp(logs / jnp.maximum(counts, 1))
    frame = _Frame(columns, scale, considered)

    def squares(basis: Square) -> Square:
        return rows.reduce(_block_gram, frame, basis, grain="block")

    identity = jnp.eye(len(columns), dtype=dtype)
    size = jnp.sqrt(jnp.diag(squares(identity)))
    raw_size = size + size[-1] * jnp.abs(problem.shift[columns]) / scale
    computed = jnp.finfo(dtype).eps ** 0.85 * jnp.where(size > 0, size, 1)
    rounding = jnp.hypot(computed, STORED_ROUNDINGS * plan.data_eps * raw_size)

    def refine(state: tuple) -> tuple:
        basis, count = state
        ridge = basis * rounding
        values = squares(basis) + ridge @ ridge.T
        unit = jax.lax.rsqrt(jnp.diag(values))
        return (inverse_root(with_unit_diagonal(values, unit))[0] * unit) @ basis, count + 1

    # The bias goes first, so that it is a constant column that gives way.
    start = jnp.roll(identity, 1, axis=0) / size.max(), jnp.zeros((), jnp.int32)
    basis = jnp.roll(while_loop(lambda state: state[1] < N_PASSES, refine, start)[0], -1, axis=0)
    left, score, variance = rows.reduce(_block_left, frame, basis, problem.prior, grain="block")
    # What is left within the data's own rounding still counts, if the labels depend on it.
    told = (score * score > SIGNIFICANT**2 * variance).any(axis=0)
    told &= left > jnp.sum((basis * computed) ** 2, axis=1)
    dependent = considered & (left < 0.5) & ~told
    null, dependent = _pivoted(basis * jnp.where(size > 0, size, 1), dependent, plan.data_eps)
    unit = scale * jnp.where(size > 0, size, 1)
    return Redundancy(columns.astype(jnp.int32), dependent, null * unit[:, None] / unit)


class _Frame(NamedTuple):
    columns: Columns
    scale: Line
    considered: Bool[Array, " m"]

    def over(self, product: Any, block: Block, lines: Array) -> Any:
        """`product` of rows of length one, so that no row drowns the others."""

        def of_unit_rows(design: gram.Design, lines: Array) -> Any:
            design = jnp.where(self.considered, design, 0)
            length = jnp.abs(design).sum(axis=1, keepdims=True)
            return product(design / jnp.where(length > 0, length, 1), lines)

        x = some_columns(block.x, self.columns[:-1])
        return gram.over_rows(of_unit_rows, x, self.scale, lines * (block.weight > 0))


def _block_logs(block: Block, columns: Columns, scale: Line) -> tuple[Line, Line]:
    def logs(design: gram.Design, counted: Array) -> tuple[Line, Line]:
        used = design != 0
        return counted @ jnp.log(jnp.where(used, jnp.abs(design), 1)), counted @ used

    counted = (block.weight > 0).astype(scale.dtype)
    return gram.over_rows(logs, some_columns(block.x, columns[:-1]), scale, counted)


def _block_gram(block: Block, frame: _Frame, basis: Square) -> Square:
    return frame.over(
        lambda rows, h: gram.gram(rows @ basis.T, h), block, jnp.ones_like(block.weight)
    )


def _block_left(block: Block, frame: _Frame, basis: Square, prior: Array) -> tuple:
    """Of each basis vector: its square on the rows, and a score test against the labels."""

    def product(rows: gram.Design, lines: Array) -> tuple:
        left, counted, surprise = rows @ basis.T, lines[0], lines[1:]
        return counted @ left**2, surprise @ left, surprise**2 @ left**2

    z = jnp.zeros((losses.n_logits(len(prior)), len(block.weight)), prior.dtype)
    surprise = losses.class_shares(losses.targets(block.y, z)) - prior[:, None]
    return frame.over(product, block, jnp.concatenate([jnp.ones_like(z[:1]), surprise]))


@partial(jax.jit, static_argnums=2)
def _pivoted(null: Square, dependent: Array, eps: float) -> tuple[Square, Bool[Array, " m"]]:
    """Gauss-Jordan elimination. Each null vector gives up its largest column, or the last of
    them, which leaves the others as far from dependence as can be."""
    m = len(null)
    order = jnp.argsort(~dependent, stable=True)

    def eliminate(i: Array, carry: tuple) -> tuple:
        null, pivots = carry
        size = jnp.abs(null[i, :-1])
        pivot = jnp.max(jnp.where(size >= size.max() / 4, jnp.arange(m - 1), 0))
        vector = null[i] / null[i, pivot]
        null = (null - null[:, pivot, None] * vector).at[i].set(vector)
        return null, pivots.at[i].set(pivot.astype(pivots.dtype))

    start = jnp.where(dependent[:, None], null, 0)[order], jnp.full(m, m, jnp.int32)
    null, pivots = jax.lax.fori_loop(0, dependent.sum(), eliminate, start)
    # Rounding left in a column of tiny units would pass for a large share of the norm.
    null = jnp.where(jnp.abs(null) > eps**0.6, null, 0)
    placed = jnp.zeros_like(null).at[pivots].set(null, mode="drop")
    return placed, jnp.zeros(m, bool).at[pivots].set(True, mode="drop")


def least_norm(theta: Theta, redundancy: Redundancy) -> Theta:
    """The same logits from the shortest weights. The bias is not part of the norm."""
    columns, dependent, null = redundancy
    stacked = jnp.concatenate([null.T[:-1], jnp.diag(~dependent).astype(null.dtype)])
    amounts = _least_squares(stacked, theta[:, columns[:-1]].T)
    return theta.at[:, columns].add(-amounts.T @ null)


@unbatched_on_cpu
def _least_squares(matrix: Array, top: Array) -> Array:
    """For a right-hand side that is zero below `top`."""
    q, r = jnp.linalg.qr(matrix)
    return solve_triangular(r, q[: len(top)].T @ top)
