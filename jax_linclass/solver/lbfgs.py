"""L-BFGS: the last few steps correct what the preconditioner has wrong."""

from typing import NamedTuple

from scipy.linalg import blas

from jax_linclass.inputs.batch import Matrix

N_PAIRS = 6


class Pair(NamedTuple):
    """All flat."""

    step: Matrix
    change: Matrix  # that the step made in the gradient
    solved: Matrix  # the preconditioner times that change
    curvature: float  # step . change
    scaling: float  # Oren and Luenberger's, of the preconditioner


def remember(pairs: tuple[Pair, ...], step: Matrix, change: Matrix, solved: Matrix) -> tuple:
    """Steps need few digits, so a new pair takes the type of the others."""
    dtype = pairs[0].step.dtype if pairs else step.dtype
    step, change, solved = (a.ravel().astype(dtype, copy=False) for a in (step, change, solved))
    curvature, expected = float(step @ change), float(change @ solved)
    if not (curvature > 0 and expected > 0):
        return pairs
    return (*pairs, Pair(step, change, solved, curvature, curvature / expected))[-N_PAIRS:]


def quasi_newton_step(pairs: tuple[Pair, ...], gradient: Matrix, solved: Matrix) -> Matrix:
    """The two-loop recursion (Nocedal and Wright, algorithm 7.4).

    `solved` is the preconditioner times the gradient. That product is linear, so the recursion
    needs no other.
    """
    if not pairs:
        return -solved
    dtype = pairs[0].step.dtype
    add = blas.saxpy if dtype.itemsize == 4 else blas.daxpy  # add(x, y, a=a): y += a x
    rest, step, shares = gradient.ravel().astype(dtype), solved.ravel().astype(dtype), []
    for pair in reversed(pairs):
        shares.append(share := float(pair.step @ rest) / pair.curvature)
        add(pair.change, rest, a=-share)
        add(pair.solved, step, a=-share)
    step *= -pairs[-1].scaling
    for pair, share in zip(pairs, reversed(shares)):
        add(pair.step, step, a=-share - float(pair.change @ step) / pair.curvature)
    return step.reshape(gradient.shape).astype(gradient.dtype, copy=False)
