"""Minimising a quadratic over an orthant: by active sets where its Hessian can be factorised, and
otherwise by projected conjugate gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.runtime.arrays import dot, on_host
from jax_linclass.runtime.trees import Flag, while_loop
from jax_linclass.solver.conjugate_gradient import conjugate_gradient

Values = Float[Array, "..."]  # one for each weight
Flags = Bool[Array, "..."]

MOST_SOLVES = 20
POWERS = np.linspace(1, 0, 8)
MOST_PRODUCTS = 200
MOST_CUTS, CUT, SUFFICIENT_SHARE = 8, 1 / 3, 0.1  # in a projected search


class Orthant(NamedTuple):
    """Minimise slope . s + s . times(s) / 2, where no theta + s has the sign opposite to `sign`."""

    theta: Values
    sign: Values  # 0 where there is no L1 penalty
    slope: Values
    used: Flags  # the weights that may move
    diagonal: Values  # of the Hessian
    times: Callable[[Values], Values]
    solve: Callable[[Flags, Values], Values]  # its inverse over some weights, or a preconditioner

    def projected(self, step: Values) -> Values:
        """Weights that would cross zero stop there."""
        return namespace(step).where(self.sign * (self.theta + step) < 0, -self.theta, step)


class Minimised(NamedTuple):
    step: Values
    value: Scalar  # of the quadratic
    solved: Flag
    n_products: Array | int = 0


def by_active_sets(orthant: Orthant) -> Minimised:
    """Newton steps on the weights that are not held at zero, each with a projected search.

    Here values are flat, and `times` takes several lines at once.
    """
    xp, (theta, sign, slope, used, _, times, solve) = namespace(orthant.theta), orthant

    def next_face(state: tuple) -> tuple:
        (step, value, *_), rest, on, count = state
        move = solve(on, -rest)
        if on_host(move) and (sign * (theta + (whole := step + move)) >= 0).all():
            rest = slope + times(whole)  # as nothing crosses zero, there is no need to search
            wanted, value = used & ~on & (sign * rest < 0), whole @ (slope + rest) / 2
            return Minimised(whole, value, ~wanted.any()), rest, on | wanted, count + 1
        if on_host(move) and (blocked := (theta + step == 0) & (sign * move < 0)).any():
            return state[0], rest, on & ~blocked, count + 0.5  # nor if some are stuck at zero
        # From the first zero that it reaches, which is sure to descend, to its whole length.
        crossings = xp.where(sign * move < 0, abs((theta + step) / move), xp.inf)
        first = xp.where(crossings > 0, crossings, 1).min(initial=1)
        lengths = first ** POWERS.astype(move.dtype)[:, None]
        trials = xp.where(lengths >= crossings, -theta, step + lengths * move)
        rests = slope + times(trials)
        values = xp.vecdot(trials, slope + rests) / 2
        best = values.argmin()
        falls, crossed = values[best] < value, crossings < 1
        step, rest = xp.where(falls, trials[best], step), xp.where(falls, rests[best], rest)
        # Weights go off at zero. Others may come back on once the face has been minimised.
        wanted = used & ~on & (sign * rest < 0) & ~crossed.any()
        off = crossed & (theta + step == 0)
        solved = ~(crossed | wanted).any() & (values[best] < xp.inf)
        count = count + xp.where((off | wanted | falls).any(), 1, MOST_SOLVES)
        found = Minimised(step, xp.fmin(values[best], value), solved)
        return found, rest, (on & ~off) | wanted, count

    zero = 0 * theta
    start = Minimised(zero, zero[0], ~used.any()), slope, used, 0
    return while_loop(lambda s: ~s[0].solved & (s[3] < MOST_SOLVES), next_face, start)[0]


def by_projected_gradients(orthant: Orthant, tol: Scalar | float) -> Minimised:
    """Conjugate gradients on a face of the orthant, and then a projected search that changes the
    face, as in Moré and Toraldo (1991). `tol` is relative to the first gradient."""
    theta, sign, slope, used, diagonal, times, precondition = orthant
    xp = namespace(theta)

    def face(step: Values, rest: Values, allowed: Flags) -> tuple[Flags, Scalar]:
        on = allowed & ((sign == 0) | (theta + step != 0) | (sign * rest < 0))
        return on, dot(rest * on, precondition(on, rest * on))

    def next_face(state: tuple) -> tuple:
        step, rest, on, size, count = state

        def has_left(move: Values, gain: Scalar) -> Flag:
            """Whether coming back into the orthant would cost all that was gained."""
            excess = xp.minimum(sign * (theta + step + move), 0)
            return dot(excess * diagonal, excess) / 2 > gain

        move, _, gain, n_products = conjugate_gradient(
            lambda v: times(v) * on,
            lambda v: precondition(on, v),
            -rest * on,
            (enough / size) ** 0.5,
            MOST_PRODUCTS - count,
            has_left,
        )

        def shorter(last: tuple) -> tuple:
            trial = orthant.projected(step + last[3] * move)
            change = times(trial - step)
            return trial, change, dot(trial - step, rest + change / 2), last[3] * CUT, last[4] + 1

        trial, change, rise, _, n_cuts = while_loop(
            lambda s: (s[2] >= -SUFFICIENT_SHARE * s[3] / CUT * gain) & (s[4] < MOST_CUTS),
            shorter,
            (step, 0 * rest, 0 * gain, 1 + 0 * gain, 0),
        )
        step, rest = xp.where(rise < 0, trial, step), xp.where(rise < 0, rest + change, rest)
        blocked = on & (theta + step == 0) & (sign * move < 0)
        count = count + n_products + n_cuts + xp.where((rise < 0) | blocked.any(), 0, MOST_PRODUCTS)
        # As with active sets, no weight comes back on until a face has been left unhindered.
        allowed = xp.where(blocked.any(), on & ~blocked, used)
        return step, rest, *face(step, rest, allowed), count

    start = xp.zeros_like(theta)
    on, size = face(start, slope, used)
    enough = tol * tol * size
    step, rest, _, size, count = while_loop(
        lambda s: (s[3] > enough) & (s[4] < MOST_PRODUCTS), next_face, (start, slope, on, size, 0)
    )
    value = dot(step, slope + rest) / 2
    return Minimised(step, value, (value < 0) | (size <= enough), xp.minimum(count, MOST_PRODUCTS))
