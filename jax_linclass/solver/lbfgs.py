"""L-BFGS: the last few steps correct what the measured curvature has wrong.

This is the compact form of Byrd, Nocedal and Schnabel (1994), which is a few matrix products.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.runtime.arrays import set_at
from jax_linclass.runtime.control import Flag, choose, known_true
from jax_linclass.solver.plan import Inverse
from jax_linclass.solver.problem import Theta

N_PAIRS = 5  # with good curvature, more save no passes


class Pairs(NamedTuple):
    """Steps s and the changes y that they made in the gradient, in a ring."""

    steps: Float[Array, "pairs parameters"]
    changes: Float[Array, "pairs parameters"]
    # The inverse of the matrix of s_i . y_j for i no later than j; zero for unused pairs.
    inverse: Float[Array, "pairs pairs"]
    curvatures: Float[Array, " pairs"]  # s_i . y_i
    newest: Int[Array, ""]


def no_pairs(theta: Theta) -> Pairs:
    xp, shapes = namespace(theta), [(N_PAIRS, theta.size)] * 2 + [(N_PAIRS, N_PAIRS), N_PAIRS]
    return Pairs(*(xp.zeros(shape, theta.dtype) for shape in shapes), xp.int32(0))  # type: ignore[call-arg]


def forget(pairs: Pairs, condition: Flag | bool) -> Pairs:
    return pairs._replace(inverse=choose(condition, 0, pairs.inverse))


def remember(pairs: Pairs, step: Theta, change: Theta, taken: Flag) -> Pairs:
    """`pairs` is used up. A step that was not taken costs the oldest pair, and nothing else."""
    xp, slot = namespace(step), (pairs.newest + 1) % N_PAIRS
    steps = set_at(pairs.steps, slot, step.ravel(), reuse=True)
    changes = set_at(pairs.changes, slot, change.ravel(), reuse=True)
    products, here = steps @ change.ravel(), np.arange(N_PAIRS) == slot
    curvature = products[slot]
    others = xp.where(here | here[:, None], 0, pairs.inverse)
    column = choose(curvature > 0, (here - others @ products) / curvature, 0)
    inverse = xp.where(here, column[:, None], others)
    curvatures = xp.where(here, curvature, pairs.curvatures)
    return Pairs(steps, changes, inverse, curvatures, choose(taken, slot, pairs.newest))


def quasi_newton_step(pairs: Pairs, start: Inverse, gradient: Theta) -> tuple[Theta, Scalar]:
    """The step, and the factor on `start` that the newest pair asks for (Oren and Luenberger)."""
    steps, changes, inverse, curvatures, newest = pairs
    if known_true(~inverse.any()):
        return -start.solve(gradient), 1 + inverse[0, 0]
    alpha = inverse @ (steps @ gradient.ravel())
    solved = start.solve(gradient - (alpha @ changes).reshape(gradient.shape))
    excess = inverse[newest, newest] * start.size(changes[newest].reshape(gradient.shape))
    scaling = choose(excess > 0, 1 / excess, 1)
    beta = (curvatures * alpha - scaling * (changes @ solved.ravel())) @ inverse
    return -scaling * solved - (beta @ steps).reshape(gradient.shape), scaling
