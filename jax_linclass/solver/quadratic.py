"""Minimising a quadratic plus an L1 penalty, with no pass over the data."""

from jaxtyping import Array, Float

from jax_linclass.core.arrays import namespace
from jax_linclass.runtime.arrays import set_at
from jax_linclass.runtime.control import repeat, while_loop
from jax_linclass.runtime.linalg import Square, inverse_root, solve

Line = Float[Array, " order"]

ADMM_STEPS = 40
ADMM_PENALTY = 0.05  # beside a unit diagonal
MAX_ACTIVE_SET_STEPS = 12
N_LENGTHS = 6  # tried for each, from the first zero that it crosses to the whole step


def growth(v: Array, step: Array) -> Array:
    """|v + step| - |v|, without the cancellation."""
    xp, moved = namespace(step), v + step
    return xp.where(v * moved > 0, xp.sign(v) * step, abs(moved) - abs(v))


def soft_threshold(v: Array, by: Array) -> Array:
    xp = namespace(v)
    return v - xp.minimum(xp.maximum(v, -by), by)


def quadratic_lasso(matrix: Square, start: Line, slope: Line, l1: Line) -> Line:
    """The step s that minimises slope's + s'As/2 + l1'|start + s|.

    ADMM guesses the signs. Newton steps on the active set, each stopped where that does best, then
    make it exact.
    """
    xp = namespace(matrix)
    identity = xp.eye(len(start), dtype=start.dtype)

    def best(steps: Array) -> Line:
        values = (steps * (slope + steps @ matrix / 2) + l1 * growth(start, steps)).sum(axis=1)
        return steps[xp.where(xp.isnan(values), xp.inf, values).argmin()]

    root, threshold = inverse_root(matrix + ADMM_PENALTY * identity)[0], l1 / ADMM_PENALTY

    def admm(_: int, state: tuple[Line, Line]) -> tuple[Line, Line]:
        step, dual = state
        smooth = (root @ (ADMM_PENALTY * (step - dual) - slope)) @ root + dual
        step = soft_threshold(start + smooth, threshold) - start
        return step, smooth - step

    dual = xp.where(start == 0, soft_threshold(slope, l1) - slope, l1 * xp.sign(start))
    guess, _ = repeat(ADMM_STEPS, admm, (0 * start, dual / ADMM_PENALTY))
    rate = 1 / abs(matrix).sum(axis=1)  # small enough that this step always descends
    cautious = soft_threshold(start - rate * slope, rate * l1) - start

    def active_set_step(state: tuple) -> tuple:
        step, count, _ = state
        point = start + step
        active = (point != 0) | (l1 == 0)
        gradient = xp.where(active, slope + matrix @ step + l1 * xp.sign(point), 0)
        move = -solve(xp.where(active & active[:, None], matrix, identity), gradient)
        crossings = xp.where((point * move < 0) & (l1 > 0), -point / move, xp.inf)
        first = xp.minimum(crossings.min(), 1)
        lengths = first ** xp.linspace(1, 0, N_LENGTHS, dtype=start.dtype)[:, None]
        lengths = set_at(lengths, 0, first, reuse=True)
        steps = xp.where(lengths >= crossings, -start, step + lengths * move)
        return best(steps), count + 1, first < 1

    state = best(xp.stack([cautious, guess])), 0, xp.asarray(True)
    return while_loop(lambda s: s[2] & (s[1] < MAX_ACTIVE_SET_STEPS), active_set_step, state)[0]
