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

MAX_PROJECTIONS = 40
RULED_OUT = 7.0  # a class this far below a row's own, in logits, may be on its way to infinity
LEVEL = 0.01


def is_suspect(rows: Rows, problem: Problem, theta: Theta) -> Bool[Array, ""]:
    """Separation drives some row's logits far apart, which one pass can rule out."""
    _, spread = rows.reduce(_block_margins, logits_at(theta), problem, op="max")
    return problem.unpenalised[:-1].any() & (spread > RULED_OUT)


def separating_direction(rows: Rows, problem: Problem, theta: Theta, suspect: Array) -> Theta:
    """A direction that separates, verified on every row, or zeros.

    The solver has already run off along any such direction. So theta is projected on those that
    keep each row's remaining rivals level with its own class: the null space of a Hessian H in
    which all rivals weigh alike, by v -= solve(H + a little, H v). The classes that v then lifts
    highest are rivals too in the next round.
    """
    problem = problem._replace(free=problem.free & problem.unpenalised)
    little = jnp.finfo(theta.dtype).eps ** 0.4

    def project(state: tuple) -> tuple:
        v, _, worst, count = state
        sharp, blurred = (
            Partial(_rival_logits, theta, v, worst, problem.prior, others)
            for others in (ABSENT_BIAS, jnp.log(little))
        )
        preconditioner = invert(measure(rows, problem, blurred), problem)
        product = hessian_times(rows, problem, sharp, v)
        v -= solve_hessian(rows, problem, blurred, preconditioner, product, 1e-3, 100)[0]
        return judged(v, count + 1)

    def judged(v: Theta, count: Array) -> tuple:
        worst, best = rows.reduce(_block_margins, Partial(change_in_logits, v), problem, op="max")
        return v, suspect & (best > 1), worst, count

    direction, large, worst, _ = while_loop(
        lambda state: state[1] & (state[2] > 10 * little) & (state[3] < MAX_PROJECTIONS),
        project,
        judged(jnp.where(problem.free, theta, 0), jnp.array(0)),
    )
    return jnp.where(large & (worst <= 10 * little), direction, 0)


def _rival_logits(
    theta: Theta, v: Theta, worst: Scalar, prior: Array, others: Scalar, block: Block
) -> PerRow:
    """0 for each row's own class and its rivals, and `others` for the classes ruled out."""
    z = block_logits(theta, block)
    own = _own_classes(block, z)

    def above_own(z: PerRow) -> Array:
        z = losses.class_logits(z)
        return z - jnp.where(own, z, jnp.inf).min(axis=0)

    lift = above_own(change_in_logits(v, block))
    rival = (above_own(z) > -RULED_OUT) | (jnp.abs(lift) < LEVEL) | (lift > worst / 2)
    logits = jnp.where(prior[:, None] > 0, jnp.where(rival, 0, others), ABSENT_BIAS).astype(z.dtype)
    return logits[1:] - logits[:1] if len(z) == 1 else logits


def _own_classes(block: Block, z: PerRow) -> Bool[Array, "K rows"]:
    return losses.class_shares(losses.targets(block.y, z)) > 0


def _block_margins(block: Block, logits: Partial, problem: Problem) -> tuple[Scalar, Scalar]:
    """How far any row's own class lies below its top logit, and how far any class does."""
    z = logits(block)
    own, z, present = _own_classes(block, z), losses.class_logits(z), problem.prior[:, None] > 0
    below = jnp.where(present, z, -jnp.inf).max(axis=0) - z
    below = jnp.where(present & (block.weight > 0), below, 0)
    return jnp.where(own, below, 0).max(), below.max()
