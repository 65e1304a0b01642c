"""Intervals and p-values for Firth's fit, from its penalised likelihood itself.

Near separation that likelihood is far from a parabola, and Wald's intervals mislead (Heinze and
Schemper, 2002). Here a quantity is held at some value while all else is fitted again.
"""

import math
from statistics import NormalDist

import numpy as np
from jaxtyping import Float

from jax_linclass.functions import wald
from jax_linclass.inference.information import Information
from jax_linclass.runtime.threads import own_threads
from jax_linclass.solver import firth
from jax_linclass.solver.firth import Constraints, Penalised
from jax_linclass.solver.hessian import without_reference
from jax_linclass.solver.task import DEFAULT_MAX_ITER

GOAL = 1e-10  # in the log likelihood
CLOSE = 1e-4  # in standard errors, from where one more of Newton's steps will do
MOST_TRIES = 60


def profiles(
    info: Information, quantities: Float[np.ndarray, "count k d+1"], level: float
) -> Float[np.ndarray, "3 count"]:
    """The low ends, the high ends and the p-values against zero, of linear functions of the user's
    weights with the bias last. Each must ignore what all classes share."""
    shift, scale = info.coordinates
    constraints = quantities.astype(float)
    constraints[..., :-1] = (quantities[..., :-1] - quantities[..., -1:] * shift) / scale
    z, found = NormalDist().inv_cdf((1 + level) / 2), []
    with own_threads(), np.errstate(all="ignore"):
        best = firth.penalised(info.rows, info.problem, info.theta)
        for one in constraints:
            if not (one * info.problem.free).any():
                found.append([np.nan] * 3)
                continue
            at_zero = _held_at(info, best, one[None], np.zeros(1))
            p_value = math.erfc(_distance(info, best, at_zero) / math.sqrt(2))
            if _rise(info, best, at_zero) < -firth.DISTINCT:  # the fit is only a local optimum
                p_value = math.nan
            found.append([_end(info, best, one, -z), _end(info, best, one, z), p_value])
    return np.array(found).reshape(-1, 3).T


def against_the_null(info: Information) -> wald.Test:
    """The penalised likelihood-ratio test that all weights but the biases are zero."""
    classes, columns = without_reference(info.problem, info.theta)[:, :-1].nonzero()
    constraints = np.zeros((len(classes), *info.theta.shape))
    constraints[np.arange(len(classes)), classes, columns] = 1
    if len(info.theta) > 1:
        constraints[np.arange(len(classes)), info.problem.prior.argmax(), columns] = -1
    if not len(classes):
        return wald.chi_squared(0, 0)
    with own_threads(), np.errstate(all="ignore"):
        best = firth.penalised(info.rows, info.problem, info.theta)
        null = _held_at(info, best, constraints, np.zeros(len(classes)))
    return wald.chi_squared(_distance(info, best, null) ** 2, len(classes))


def _rise(info: Information, best: Penalised, other: Penalised) -> float:
    return float((other.point.objective - best.point.objective) * info.problem.total_weight)


def _distance(info: Information, best: Penalised, other: Penalised) -> float:
    """The root of twice the log likelihood ratio, which is about a number of standard errors."""
    return math.sqrt(2 * max(_rise(info, best, other), 0))


def _held_at(
    info: Information, start: Penalised, constraints: Constraints, values: np.ndarray
) -> Penalised:
    """The best fit with these values. If they are far off, it is reached by stages."""
    rows, problem, share = info.rows, info.problem, 1.0
    for _ in range(MOST_TRIES):
        changes = values - np.tensordot(constraints, start.point.theta, 2)
        step = (share * changes @ firth.unit_moves(start, constraints)).reshape(info.theta.shape)
        moved = firth.penalised(rows, problem, start.point.theta + step)
        if moved.point.objective == np.inf:
            share /= 2
            continue
        goal = GOAL / problem.total_weight
        start = firth.minimise(rows, problem, moved, goal, DEFAULT_MAX_ITER, constraints).at
        if share == 1:
            return start
        share = min(2 * share, 1)
    return start._replace(point=start.point._replace(objective=np.float64(np.nan)))


def _end(info: Information, best: Penalised, quantity: np.ndarray, z: float) -> float:
    """Where the distance is |z|, on the side of its sign. By Newton's method within a bracket."""
    total, estimate = info.problem.total_weight, np.vdot(quantity, best.point.theta)
    here, near, far = best, 0.0, math.inf
    reach = abs(z) * math.sqrt(np.vdot(quantity, best.factor.solve(quantity)) / total)
    for _ in range(MOST_TRIES):
        here = _held_at(info, here, quantity[None], np.array([estimate + math.copysign(reach, z)]))
        distance = _distance(info, best, here)
        onwards = np.sign(z) * firth.unit_moves(here, quantity[None])
        slope = total * np.vdot(here.point.gradient, onwards) / distance
        near, far = (reach, far) if distance < abs(z) else (near, reach)
        if far - near < reach / 100:  # the other end may have been on another local optimum
            near, far = (near, math.inf) if distance < abs(z) else (0.0, far)
        better = reach + (abs(z) - distance) / slope
        if abs(distance - abs(z)) < CLOSE:
            return estimate + math.copysign(better, z)
        reach = better if near < better < min(far, 4 * reach) else min((near + far) / 2, 4 * reach)
    return math.nan
