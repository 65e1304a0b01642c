"""The whole Hessian's inverse where columns outnumber rows, under a trace.

In units in which the L2 penalty is 1, the Hessian is the identity outside the span of the rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from jax_linclass.core.arrays import Array
from jax_linclass.rows.block import Block
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.arrays import appended, eps_of
from jax_linclass.runtime.linalg import JITTER_IN_EPS, one_at_a_time
from jax_linclass.solver import gram, hessian
from jax_linclass.solver.objective import Probabilities, Problem, Theta


class RowSpan(NamedTuple):
    unit: Float[Array, " d"]  # one over the root of the penalty
    basis: Float[Array, "d n"]  # orthonormal
    factor: hessian.Factor  # of the Hessian in that basis

    def solve(self, v: Theta) -> Theta:
        w = v[:, :-1] * self.unit
        inside = jnp.concatenate([w @ self.basis, v[:, -1:]], axis=1)
        solved = self.factor.solve(inside)
        w = (w + (solved - inside)[:, :-1] @ self.basis.T) * self.unit
        return jnp.concatenate([w, solved[:, -1:]], axis=1)


def row_basis(rows: Resident, problem: Problem) -> Float[Array, "d n"]:
    return one_at_a_time(lambda a: jnp.linalg.qr(a)[0])(_columns(rows.as_one_block(), problem)[1])


def _columns(block: Block, problem: Problem) -> tuple[Array, Array]:
    unit = (problem.l2[:-1] + eps_of(problem.l2) ** 2) ** -0.5
    return unit, block.design.dense()[:-1] * unit[:, None]


def build_row_span(rows: Resident, problem: Problem, at: Probabilities, basis: Array) -> RowSpan:
    block, eps = rows.as_one_block(), eps_of(problem.l2)
    unit, columns = _columns(block, problem)
    narrow = appended(columns.T @ basis, 1).T
    free = problem.free[:, -len(narrow) :]
    inside = problem._replace(l2=appended(jnp.ones_like(narrow[:-1, 0]), 0), free=free)
    matrix = gram.loss_hessian(narrow, at(block), block.weight / problem.total_weight)
    matrix = hessian.with_penalty(matrix, inside)
    moving = hessian.without_reference(inside, free)
    return RowSpan(unit, basis, hessian.factorise(matrix, moving, jitter=4 * JITTER_IN_EPS * eps))
