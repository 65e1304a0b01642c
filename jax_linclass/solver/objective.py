"""The problem as the solver sees it: its objective, its gradient and its Hessian's product.

The solver's parameters are one array, `theta` (k, m): a row for each logit and a column for each
column of the design matrix, with the bias last. Fits that are made side by side have an axis
between those two.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import Array, namespace, softmax
from jax_linclass.core.losses import PerClass, PerLogit, Scalar
from jax_linclass.functions.scores import ABSENT_BIAS
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.arrays import appended, dot, on_host, set_at
from jax_linclass.solver.coordinates import Coordinates
from jax_linclass.solver.totals import Totals

Theta = Float[Array, "k *fits m"]
Mask = Bool[Array, "k m"]
PerColumn = Float[Array, " m"]
Probabilities = Callable[[Block], PerClass]  # a Partial, so that it can be passed through jit

MOST_KNOWN = 2**24  # probabilities


class Problem(NamedTuple):
    l2: PerColumn
    l1: PerColumn | None
    total_weight: Scalar
    n_rows: Scalar
    heaviest: Scalar  # at least the largest weight, over the mean one
    prior: Float[Array, " K"]  # each class's share of the weight
    present: Bool[Array, "k 1"]  # the logits whose class has weight
    free: Mask  # what the solver may move
    holds_some: bool | None  # whether anything is not free; None if not, so that jit sees it too
    shift: PerColumn  # the size of what was taken from each column
    # Sums of weights that the optimum leaves at zero, though the loss cannot see them. Half their
    # squares are added to the objective, which changes no optimum and makes the Hessian regular.
    ties: Float[Array, "ties m"] | None = None

    @property
    def unpenalised(self) -> Bool[Array, " m"]:
        return self.l2 == 0 if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)

    def active(self, theta: Theta) -> Mask:
        """What is free, and not held at zero by L1."""
        return self.free if self.l1 is None else self.free & ((theta != 0) | (self.l1 == 0))

    def ridge_times(self, v: Theta) -> Theta:
        """The Hessian of the quadratic penalties, times v."""
        return self.l2 * v if self.ties is None else self.l2 * v + (v @ self.ties.T) @ self.ties

    def centred(self, v: Theta) -> Theta:
        """Softmax ignores what all classes share, and without L1 the penalty wants it to be 0."""
        if len(v) == 1:
            return v
        if self.holds_some is None and self.l1 is None:
            return v - v.sum(axis=0) / len(v)
        present = self.present.astype(v.dtype)
        mean = (present.ravel() / present.sum()) @ v.reshape(len(v), -1)
        mean = mean.reshape(v.shape[1:]) if self.l1 is None else mean * (self.l1 == 0)
        return v - present.reshape(-1, *[1] * mean.ndim) * mean


class Point(NamedTuple):
    theta: Theta
    objective: Scalar
    gradient: Theta  # of all but the L1 term, and zero where theta is not free
    known: dict | None = None  # on NumPy: each block's probabilities, for the passes that follow


def pose(
    totals: Totals, coordinates: Coordinates, l2: Matrix, l1: Matrix, bias: bool, dtype: np.dtype
) -> Problem:
    """From penalties in the user's units. `l1` is None if there is none."""
    xp, class_weight = namespace(totals.class_weight), totals.class_weight.astype(dtype)
    total, m = class_weight.sum(), len(coordinates.scale) + 1
    present = class_weight[:, None] > 0 if len(class_weight) > 2 else xp.ones((1, 1), bool)
    return Problem(
        l2=coordinates.penalty(l2, 2, dtype),
        l1=None if l1 is None else coordinates.penalty(l1, 1, dtype),
        total_weight=total,
        n_rows=totals.n_rows.astype(dtype),
        heaviest=1
        + xp.sqrt(abs(totals.squared_weight * (totals.n_rows / total) ** 2 - totals.n_rows)),
        prior=class_weight / total,
        present=present,
        free=present & (np.arange(m) < m - 1 + bias),
        holds_some=None if on_host(present) and bias and present.all() else True,
        shift=appended(abs(coordinates.shift / coordinates.scale).astype(dtype), 0),
    )


def base_rates(problem: Problem, totals: Totals) -> Theta:
    """The cold start: no weights, and the biases that give each class its share."""
    xp, prior = namespace(problem.prior), problem.prior
    bias = xp.log(xp.where(prior > 0, prior, 1))
    bias = bias[1:] - bias[0] if len(bias) == 2 else bias
    if totals.offset is not None:
        bias = bias - totals.offset.astype(bias.dtype) / problem.total_weight
    return admissible(problem, set_at(xp.zeros(problem.free.shape, bias.dtype), (..., -1), bias))


def admissible(problem: Problem, theta: Theta) -> Theta:
    """Zero where it is not free, and with no chance for a class that has no weight."""
    xp = namespace(problem.prior)
    theta = problem.centred(xp.where(problem.free, theta, 0))
    if len(theta) == 1:
        return theta
    return set_at(theta, (..., -1), xp.where(problem.present[:, 0], theta[:, -1], ABSENT_BIAS))


def evaluate(rows: Rows, problem: Problem, theta: Theta) -> Point:
    """In one pass."""
    keeps = rows.host is rows and theta[..., 0].size * problem.n_rows <= MOST_KNOWN
    known: dict | None = {} if keeps else None
    loss, gradient = rows.reduce(block_loss, theta, known)
    pull = problem.ridge_times(theta)
    penalty = namespace(pull).vecdot(pull, theta) / 2
    if problem.l1 is not None:
        penalty += abs(theta) @ problem.l1
    gradient /= problem.total_weight
    gradient += pull
    if problem.holds_some is not None:
        gradient *= problem.free
    return Point(theta, loss / problem.total_weight + penalty.sum(axis=0), gradient, known)


def block_loss(block: Block, theta: Theta, known: dict | None = None) -> tuple[Scalar, Theta]:
    z, t = block.logits(theta), block.targets(len(theta))
    p = losses.probabilities(z)
    if known is not None:
        known[id(block.weight)] = block.weight, p  # the weights are kept so that their id is
    slopes = losses.residual(p, t)
    slopes *= block.weight
    loss = (losses.cross_entropy_given(p, z, t) * block.weight).sum(axis=-1)
    return loss, block.design.pull_back(slopes)


def per_fit(values: Theta) -> Scalar:
    """The sum over each fit's parameters."""
    return values.sum() if values.ndim == 2 else values.sum(axis=(0, -1))


def probabilities_at(point: Point) -> Probabilities:
    if point.known is None:
        return Partial(_block_probabilities, point.theta)
    return partial(_known_probabilities, point.theta, point.known)


def on_other_rows(at: Probabilities) -> Probabilities:
    """Without those that are known, which would only take up memory."""
    if isinstance(at, partial) and at.func is _known_probabilities:
        return Partial(_block_probabilities, at.args[0])
    return at


def _block_probabilities(theta: Theta, block: Block) -> PerClass:
    return losses.probabilities(block.logits(theta))


def _known_probabilities(theta: Theta, known: dict, block: Block) -> PerClass:
    found = known.get(id(block.weight))
    return _block_probabilities(theta, block) if found is None else found[1]


def softened_at(theta: Theta, softened: bool | Array = True) -> Probabilities:
    """Where to take the curvature when a step has gone far too far.

    Far from the optimum all probabilities round to 0 or 1, and no curvature is left to set a step's
    length. These fall only as one over the logit's distance from the top, and their curvature is
    about that of a parabola which lies above the loss (Jaakkola and Jordan, 2000).
    """
    return Partial(_block_softened, theta, softened)


def _block_softened(theta: Theta, softened: Array, block: Block) -> PerClass:
    xp, z = namespace(theta), losses.class_logits(block.logits(theta))
    return softmax(xp.where(softened, -xp.log1p(z.max(axis=0) - z), z))


def row_curvature(probabilities: Probabilities, block: Block) -> PerLogit:
    """The diagonal of each row's weighted second derivative, p (1 - p)."""
    p = probabilities(block)
    return (p[:1] * p[1:] if len(p) == 2 else p * (1 - p)) * block.weight


def hessian_times(rows: Rows, problem: Problem, at: Probabilities, v: Theta) -> Theta:
    """Over the free parameters."""
    v = v * problem.free
    product = rows.reduce(_block_hessian_times, at, v) / problem.total_weight
    return (product + problem.ridge_times(v)) * problem.free


def _block_hessian_times(block: Block, at: Probabilities, v: Theta) -> Theta:
    slopes = losses.curvature_times(at(block), block.design.times(v))
    return block.design.pull_back(slopes * block.weight)


def slope_along(problem: Problem, theta: Theta, gradient: Theta, step: Theta) -> Scalar:
    """The change in the objective over the step, were its smooth part linear."""
    change = dot(gradient, step)
    return change if problem.l1 is None else change + lasso_change(problem, theta, step)


def lasso_change(problem: Problem, theta: Theta, step: Theta) -> Scalar | float:
    """In the L1 term, with all its digits however short the step is."""
    if problem.l1 is None:
        return 0.0
    sign = namespace(step).sign(theta + step)
    return ((sign * step + (sign * theta - abs(theta))) @ problem.l1).sum()
