"""Finding a direction along which no row gets worse and some get better: then no optimum exists."""

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool

from jax_linclass.core import losses
from jax_linclass.core.losses import Scalar
from jax_linclass.data.rows import Block, Rows
from jax_linclass.data.tracing import while_loop
from jax_linclass.solver.conjugate_gradient import solve_hessian
from jax_linclass.solver.curvature import measure
from jax_linclass.solver.preconditioner import invert
from jax_linclass.solver.problem import (
    ABSENT_BIAS,
    PerRow,
    Problem,
    Theta,
    block_logits,
    change_in_logits,
    hessian_times,
    logits_at,
)

MAX_PROJECTIONS = 8


def is_suspect(rows: Rows, problem: Problem, theta: Theta) -> Bool[Array, ""]:
    """Separation drives some row's logits far apart, which one pass can rule out."""
    _, spread = rows.reduce(_block_margins, logits_at(theta), problem, op="max")
    return problem.unpenalised[:-1].any() & (spread > 7)


def separating_direction(rows: Rows, problem: Problem, theta: Theta, suspect: Array) -> Theta:
    """A direction that separates, verified on every row, or zeros.

    The solver has already run off along any such direction, until the Hessian vanished there. So
    theta is projected on the Hessian's null space, by v -= solve(H + a little, H v).
    """
    problem = problem._replace(free=problem.free & problem.unpenalised)
    little = jnp.finfo(theta.dtype).eps ** 0.4
    blurred = Partial(_blurred_logits, theta, problem.prior, little)
    preconditioner = invert(measure(rows, problem, blurred), problem)

    def project(state: tuple) -> tuple:
        v, _, _, count = state
        product = hessian_times(rows, problem, logits_at(theta), v)
        v -= solve_hessian(rows, problem, blurred, preconditioner, product, 1e-3, 100)[0]
        worst, best = rows.reduce(_block_margins, Partial(change_in_logits, v), problem, op="max")
        return v, best > 1, worst < 10 * little, count + 1

    direction, large, harmless, _ = while_loop(
        lambda state: state[1] & ~state[2] & (state[3] < MAX_PROJECTIONS),
        project,
        (jnp.where(problem.free, theta, 0), suspect, jnp.array(False), jnp.array(0)),
    )
    return jnp.where(large & harmless, direction, 0)


def _blurred_logits(theta: Theta, prior: Array, share: float, block: Block) -> PerRow:
    """The logits once a small share of the base rates is mixed into every probability."""
    z = block_logits(theta, block)
    p = losses.probability(losses.class_logits(z))
    blurred = jnp.maximum(jnp.log(p + share * prior[:, None]), ABSENT_BIAS)
    return blurred[1:] - blurred[:1] if len(z) == 1 else blurred


def _block_margins(block: Block, logits: Partial, problem: Problem) -> tuple[Scalar, Scalar]:
    """How far any row's own class lies below its top logit, and how far any class does."""
    z = logits(block)
    own = losses.class_shares(losses.targets(block.y, z)) > 0
    z, present = losses.class_logits(z), problem.prior[:, None] > 0
    below = jnp.where(present, z, -jnp.inf).max(axis=0) - z
    below = jnp.where(present & (block.weight > 0), below, 0)
    return jnp.where(own, below, 0).max(), below.max()
