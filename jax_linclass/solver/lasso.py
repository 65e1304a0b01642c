"""The step under an L1 penalty, found from the curvature alone, with no pass over the data.

Minimising the quadratic model plus the penalty says which weights are zero and what signs the
rest have. With the signs fixed the objective is smooth, and L-BFGS improves the step.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jax_linclass.core.losses import Scalar
from jax_linclass.data.rows import each
from jax_linclass.solver import preconditioner
from jax_linclass.solver.curvature import Curvature, Matrices
from jax_linclass.solver.diagonal import Diagonal
from jax_linclass.solver.factor import Square, inverse_root, solve
from jax_linclass.solver.memory import Memory, newton_step
from jax_linclass.solver.preconditioner import Line
from jax_linclass.solver.problem import Problem, Theta, centre, dot

ADMM_STEPS = 40
ADMM_STIFFNESS = 0.05  # beside a unit diagonal
MAX_FACE_STEPS = 12
TRUSTED_MOVE = 2.0


def l1_change(problem: Problem, theta: Theta, step: Theta) -> Scalar:
    return (_growth(theta, step) @ problem.l1).sum()


def lasso_step(
    problem: Problem,
    curvature: Curvature,
    memory: Memory,
    stretch: Scalar,
    theta: Theta,
    gradient: Theta,
) -> tuple[Theta, Scalar]:
    """A descent step that ends on exact zeros, and the new stretch of the preconditioner."""
    model = problem, theta, stretch * gradient, stretch * problem.l1
    if isinstance(curvature, Diagonal):
        curvature = _trusted(curvature, problem, gradient)
        plain, pull = _diagonal_minimum(curvature, *model)
    else:
        plain, pull = _matrix_minimum(curvature, *model)
    sign, smooth = jnp.sign(theta + plain), problem.l1 == 0
    face = problem.free & (smooth | (sign != 0))

    on_face = preconditioner.invert(curvature, problem._replace(free=face))
    slope = jnp.where(face, gradient + problem.l1 * sign + pull / stretch, 0)
    step, new_stretch = newton_step(memory, on_face, slope)
    kept = face & (smooth | ((theta + step) * sign > 0))
    step = jnp.where(kept, step, jnp.where(problem.free, -theta, 0))

    def gain(step: Theta) -> Scalar:
        return -dot(gradient, step) - l1_change(problem, theta, step)

    # Cutting a step off at zero spoils it if the other weights relied on the part that was cut.
    cut = (face & ~kept).any() & (problem.plan.kind == "full")
    improved = memory.inverse.any() & ~cut & (gain(step) > gain(plain) / 2)
    return jnp.where(improved, step, centre(problem, plain)), new_stretch


@partial(jax.jit, inline=True)
def recentred(problem: Problem, theta: Theta) -> Theta:
    """The same probabilities at the least penalty, which steps miss in a column of huge units.

    What all classes should give up is a median: of their weights, and of the points at which the
    L2 term would balance each number of signs.
    """
    k, n_present = len(theta), problem.present.sum().astype(theta.dtype)
    surplus = n_present - 2 * jnp.arange(k + 1, dtype=theta.dtype)[:, None]
    balances = jnp.where(surplus == 0, 0, surplus * problem.l1 / (problem.l2 * n_present))
    balances += jnp.where(problem.l2 > 0, theta.sum(axis=0) / n_present, 0)
    balances = jnp.where(surplus < -n_present, -jnp.inf, balances)
    points = jnp.concatenate([jnp.where(problem.present, theta, jnp.inf), balances])
    return theta - jnp.where(problem.free & (problem.l1 > 0), jnp.sort(points, axis=0)[k], 0)


def _trusted(curvature: Diagonal, problem: Problem, gradient: Theta) -> Diagonal:
    """Curvature enough that no weight moves a logit very far. A rare column may have none left."""
    pull = jnp.maximum(jnp.abs(gradient), problem.l1) / curvature.scale
    return curvature._replace(
        spread=jnp.maximum(curvature.spread, pull * curvature.reach / TRUSTED_MOVE)
    )


def _growth(v: Array, step: Array) -> Array:
    """|v + step| - |v|, without the cancellation."""
    return jnp.where(v * (v + step) > 0, jnp.sign(v) * step, jnp.abs(v + step) - jnp.abs(v))


def _shrink(v: Array, by: Array) -> Array:
    return v - jnp.clip(v, -by, by)


def _diagonal_minimum(
    curvature: Diagonal, problem: Problem, theta: Theta, gradient: Theta, l1: Array
) -> tuple[Theta, Theta]:
    """The model's least step, and the pull of the weights that it sets to zero on the others."""
    unit, mean, _ = preconditioner.scaling(curvature, problem)
    slope = gradient - mean * gradient[:, -1:]
    target = _shrink(theta - slope * unit * unit, l1 * unit * unit)
    step = jnp.where(l1 > 0, target - theta, -slope * unit * unit)
    zeroed = curvature.spread[:, -1] * (mean * jnp.where(target == 0, step, 0)).sum(axis=1)
    pull = (mean * zeroed[:, None]).at[:, -1].set(zeroed)
    return step.at[:, -1].add(-(mean * step).sum(axis=1)), pull


def _matrix_minimum(
    curvature: Matrices, problem: Problem, theta: Theta, gradient: Theta, l1: Array
) -> tuple[Theta, Theta]:
    def one_matrix(parts: tuple) -> tuple[Line, Line]:
        *rest, theta, gradient, l1 = parts
        matrix, unit = preconditioner.unit_diagonal(*rest, problem)  # type: ignore[call-arg]
        size = jnp.where(unit > 0, 1 / unit, 0)
        start = theta * size
        step = _quadratic_lasso(matrix, start, gradient * unit, l1 * unit)
        zeroed = (start + step == 0) & (l1 > 0) & rest[-1]
        pull = size * (matrix @ jnp.where(zeroed, step, 0))
        return jnp.where(zeroed, -theta, step * unit), pull

    count = len(curvature.values)
    lines = (jnp.broadcast_to(a, theta.shape).reshape(count, -1) for a in (theta, gradient, l1))
    step, pull = each(one_matrix, (*preconditioner.per_matrix(curvature, problem), *lines))
    return step.reshape(theta.shape), pull.reshape(theta.shape)


def _quadratic_lasso(matrix: Square, start: Line, gradient: Line, l1: Line) -> Line:
    """The step s that minimises g's + s'As/2 + l1'|start + s|.

    ADMM guesses the signs. Newton steps, each stopped where that does best, then make it exact.
    """
    identity = jnp.eye(len(start), dtype=start.dtype)

    def best(steps: Array) -> Line:
        values = (steps * (gradient + steps @ matrix / 2) + l1 * _growth(start, steps)).sum(axis=1)
        return steps[jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values))]

    root, _ = inverse_root(matrix + ADMM_STIFFNESS * identity)

    def admm(_: int, state: tuple) -> tuple:
        step, dual = state
        smooth = (root @ (ADMM_STIFFNESS * (step - dual) - gradient)) @ root
        step = _shrink(start + smooth + dual, l1 / ADMM_STIFFNESS) - start
        return step, dual + smooth - step

    dual = jnp.where(start == 0, jnp.clip(-gradient, -l1, l1), l1 * jnp.sign(start))
    guess, _ = jax.lax.fori_loop(0, ADMM_STEPS, admm, (0 * start, dual / ADMM_STIFFNESS))
    rate = 1 / jnp.abs(matrix).sum(axis=1)  # small enough that this step always descends
    cautious = _shrink(start - rate * gradient, rate * l1) - start

    def face_step(state: tuple) -> tuple:
        step, count, _ = state
        point = start + step
        face = (point != 0) | (l1 == 0)
        slope = jnp.where(face, gradient + matrix @ step + l1 * jnp.sign(point), 0)
        move = -solve(jnp.where(face & face[:, None], matrix, identity), slope)
        reach = jnp.where((point * move < 0) & (l1 > 0), -point / move, jnp.inf)
        first = jnp.minimum(reach.min(), 1)
        lengths = first ** jnp.linspace(1, 0, 6, dtype=start.dtype)[:, None]
        lengths = lengths.at[0].set(first)
        return (
            best(jnp.where(lengths >= reach, -start, step + lengths * move)),
            count + 1,
            first < 1,
        )

    state = best(jnp.stack([cautious, guess])), 0, True
    return jax.lax.while_loop(lambda s: s[2] & (s[1] < MAX_FACE_STEPS), face_step, state)[0]
