"""The step under an L1 penalty: a proximal Newton step, improved by L-BFGS.

Minimising the quadratic model plus the penalty says which weights are zero and what signs the
rest have. With the signs fixed the objective is smooth.
"""

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.runtime.control import choose
from jax_linclass.solver.lbfgs import Pairs, quasi_newton_step
from jax_linclass.solver.plan import Measured
from jax_linclass.solver.problem import Point, Problem, Theta, dot
from jax_linclass.solver.quadratic import growth


def l1_change(problem: Problem, theta: Theta, step: Theta) -> Scalar:
    return (growth(theta, step) @ problem.l1).sum()


def lasso_step(
    problem: Problem, curvature: Measured, pairs: Pairs, scaling: Scalar, point: Point
) -> tuple[Theta, Scalar]:
    """A descent step that ends on exact zeros, and L-BFGS's new scaling of the curvature."""
    xp, (theta, _, gradient) = namespace(point.theta), point
    curvature = curvature.trusted(problem, gradient)
    plain, pull = curvature.l1_step(problem, theta, scaling * gradient, scaling * problem.l1)
    sign, smooth = xp.sign(theta + plain), problem.l1 == 0
    active = problem.free & (smooth | (sign != 0))

    inverse = curvature.inverse(problem._replace(free=active))
    slope = xp.where(active, gradient + problem.l1 * sign + pull / scaling, 0)
    step, new_scaling = quasi_newton_step(pairs, inverse, slope)
    kept = active & (smooth | ((theta + step) * sign > 0))
    step = xp.where(kept, step, -theta * problem.free)

    def gain(step: Theta) -> Scalar:
        return -dot(gradient, step) - l1_change(problem, theta, step)

    # Cutting a step off at zero spoils it if the other weights relied on the part that was cut.
    cut = (active & ~kept).any() & problem.plan.curvature.complete
    improved = pairs.inverse.any() & ~cut & (gain(step) > gain(plain) / 2)
    return choose(improved, step, problem.centred(plain)), new_scaling


def recentred(problem: Problem, point: Point) -> Point:
    """The same probabilities at the least penalty, which steps miss in a column of huge units.

    What all classes should give up is a median: of their weights, and of the points at which the
    L2 term would balance each number of signs (Li and Osher, 2009).
    """
    xp, (theta, objective, gradient), l2 = namespace(point.theta), point, problem.l2
    k, n_present = len(theta), problem.present.sum(dtype=theta.dtype)
    surplus = n_present - 2 * xp.arange(k + 1, dtype=theta.dtype)[:, None]
    balances = xp.where(surplus == 0, 0, surplus * problem.l1 / (l2 * n_present))
    balances = balances + xp.where(l2 > 0, problem.centring @ theta, 0)
    balances = xp.where(surplus < -n_present, -xp.inf, balances)
    points = xp.concatenate([xp.where(problem.present, theta, xp.inf), balances])
    move = -xp.where(problem.free & (problem.l1 > 0), xp.sort(points, axis=0)[k], 0)
    change = l1_change(problem, theta, move) + dot(l2 * move, theta + move / 2)
    return Point(theta + move, objective + change, gradient + l2 * move)
