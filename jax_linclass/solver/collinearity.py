"""Unpenalised columns that others already span: held still, then given the least-norm weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float

from jax_linclass.data.rows import Block, Rows
from jax_linclass.solver import gram
from jax_linclass.solver.factor import cholesky, jitter
from jax_linclass.solver.problem import Problem, Theta


class Redundancy(NamedTuple):
    dependent: Bool[Array, " d+1"]
    null: Float[Array, "d+1 d+1"]  # column j, if dependent: weights that change no logit


def find_redundancy(rows: Rows, problem: Problem) -> Redundancy:
    return _analyse(rows.reduce(_block_gram, problem.scale, grain="block"), problem)


def _block_gram(block: Block, scale: gram.Scale) -> Array:
    return gram.over_block(gram.gram, block, scale, (block.weight > 0).astype(scale.dtype))


@jax.jit
def _analyse(values: Array, problem: Problem) -> Redundancy:
    considered = problem.unpenalised & problem.free.any(axis=0)
    size = jnp.sqrt(jnp.diag(values))
    unit = 1 / jnp.where(size > 0, size, 1)
    identity = jnp.eye(len(size), dtype=size.dtype)
    matrix = jnp.where(considered & considered[:, None], values * unit * unit[:, None], identity)

    # A column that earlier ones span has a pivot made of the ridge alone, which grows with it.
    # The bias goes first, so that it is a constant column that gives way.
    ridges = jnp.array([8, 32], size.dtype)[:, None, None] * jitter(size.dtype) * identity
    pivots = jnp.diagonal(jax.lax.map(cholesky, jnp.roll(matrix, 1, (0, 1)) + ridges), 0, 1, 2) ** 2
    dependent = jnp.roll(pivots[1] > 2 * pivots[0], -1)

    basic = jnp.where(dependent | dependent[:, None], identity, matrix)
    spanned = jnp.where(dependent & ~dependent[:, None], matrix, 0)
    mix = cho_solve((cholesky(basic), True), spanned)
    # Rounding left in a column of tiny units would pass for a large share of the norm.
    mix = jnp.where(jnp.abs(mix) > jnp.finfo(size.dtype).eps ** 0.6, mix, 0)
    to_user = unit / problem.scale
    return Redundancy(dependent, (identity * dependent - mix) * to_user[:, None] / to_user)


@jax.jit
def least_norm(theta: Theta, redundancy: Redundancy) -> Theta:
    """The same logits from the shortest weights. The bias is not part of the norm."""
    dependent, null = redundancy
    q, r = jnp.linalg.qr(jnp.concatenate([null[:-1], jnp.diag(~dependent).astype(null.dtype)]))
    amounts = solve_triangular(r, q[: len(null) - 1].T @ theta[:, :-1].T)
    return theta - (null @ amounts).T
