"""The exact Hessian over some of the columns, inverted so that Newton's equations can be solved.

A Gram matrix squares the condition number. So for hard problems the columns are first made
orthogonal under each class's curvature, and the Hessian is measured in that basis, as in the
algorithm CholeskyQR2.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jax_linclass.core import losses
from jax_linclass.core.losses import Scalar
from jax_linclass.data.rows import Block, Rows, each, some_columns
from jax_linclass.solver import gram, tails
from jax_linclass.solver.factor import inverse_root, with_unit_diagonal
from jax_linclass.solver.plan import Plan
from jax_linclass.solver.problem import Logits, Problem, Theta, centre, dot, logits_at

Columns = Int[Array, " m"]  # ascending, and the last is the bias
PerColumn = Float[Array, "k m"]
Bases = Float[Array, "k m m"]

# Damping keeps a step from following rounding error where a penalty can answer for the rest: along
# columns that L1 keeps active though they depend on each other, or that only certain rows use. It
# is a little more than rounding beside the curvature, and limited beside the penalty.
DAMPING, LEAST_DAMPING_IN_EPS = 1e-10, 2048
MOST_ROOT_DAMPING_IN_L1 = 100
MOST_DAMPING_IN_L2_EPS = 1e-10


class Units(NamedTuple):
    """From the Hessian's diagonal. Roots keep columns of 1e-200 or 1e200 in range."""

    root_curvature: PerColumn
    root_damping: Float[Array, " m"]
    unit: PerColumn  # one over the root of the whole diagonal, and 0 for what stands still


class ExactInverse(NamedTuple):
    """R with R' R the inverse of the penalised Hessian, over the parameters that move."""

    columns: Columns
    root: Float[Array, "k*m k*m"]
    units: Units
    problem: Problem
    singular: Bool[Array, ""]  # whether some direction's curvature is lost in rounding

    def whiten(self, v: Theta) -> Float[Array, " k*m"]:
        return self.root @ v[:, self.columns].ravel()

    def solve(self, v: Theta) -> Theta:
        return centre(self.problem, self.widen((self.whiten(v) @ self.root).reshape(len(v), -1)))

    def size(self, v: Theta) -> Scalar:
        return dot(self.whiten(v), self.whiten(v))

    def widen(self, values: Array) -> Theta:
        """With zeros in the other columns."""
        return jnp.zeros(self.problem.free.shape, values.dtype).at[:, self.columns].set(values)


def loosest_columns(problem: Problem, theta: Theta, count: int) -> Columns:
    """The bias, and the columns that the penalty holds least for their size."""
    order = theta.shape[1]
    if count in (1, order):
        return jnp.arange(order - count, order)
    looseness = jnp.log(problem.scale) - jnp.log(jnp.sqrt(problem.l2) + problem.l1)
    looseness = jnp.where(problem.active(theta).any(axis=0), looseness, -jnp.inf)
    return jnp.append(jnp.sort(jax.lax.top_k(looseness[:-1], count - 1)[1]), order - 1)


def exact_inverse(
    rows: Rows, problem: Problem, theta: Theta, columns: Columns, damped: bool
) -> ExactInverse:
    logits, scale, total = logits_at(theta), problem.scale[columns], problem.total_weight

    def hessian(bases: Bases | None) -> Array:
        values = rows.reduce(
            _block_hessian, logits, columns, scale, bases, problem.plan, grain="block"
        )
        return values / total

    if problem.plan.whiten:
        grams = rows.reduce(_block_class_grams, logits, columns, scale, grain="block") / total
        units = _units(jnp.diagonal(grams, axis1=1, axis2=2), problem, theta, columns, damped)
        bases = _class_bases(grams, units.unit, scale)
        return _invert(hessian(bases * scale), bases, units, problem, columns)
    values = hessian(None)
    units = _units(jnp.diag(values).reshape(len(theta), -1), problem, theta, columns, damped)
    unit = (units.unit * scale).ravel()
    bases = units.unit[:, None] * jnp.eye(len(columns), dtype=unit.dtype)
    return _invert(values * unit * unit[:, None], bases, units, problem, columns)


@partial(jax.jit, inline=True, static_argnames="damped")
def _units(
    diagonal: PerColumn, problem: Problem, theta: Theta, columns: Columns, damped: bool
) -> Units:
    l1, root_l2 = problem.l1[columns], jnp.sqrt(problem.l2[columns])
    root_curvature, eps = problem.scale[columns] * jnp.sqrt(diagonal), jnp.finfo(l1.dtype).eps
    little = max(DAMPING, LEAST_DAMPING_IN_EPS * float(eps)) ** 0.5 * root_curvature.max(axis=0)
    most = MOST_ROOT_DAMPING_IN_L1 * l1 + (MOST_DAMPING_IN_L2_EPS / eps) ** 0.5 * root_l2
    root_damping = damped * jnp.minimum(little, most)
    size = jnp.hypot(root_curvature, jnp.hypot(root_damping, root_l2))
    moving = problem.active(theta)[:, columns]
    if len(theta) > 1:
        # Moving all classes alike changes no probability, so one of them stands still: the
        # commonest or, under L1, the nearest to zero.
        nearest = jnp.where(problem.present, jnp.abs(theta[:, columns]), jnp.inf).argmin(axis=0)
        reference = jnp.where(l1 == 0, problem.prior.argmax(), nearest)
        moving &= jnp.arange(len(theta))[:, None] != reference
    return Units(root_curvature, root_damping, jnp.where(moving & (size > 0), 1 / size, 0))


@partial(jax.jit, inline=True)
def _class_bases(grams: Bases, units: PerColumn, scale: Array) -> Bases:
    """For each class, R such that R (its own Hessian) R' is near the identity."""

    def basis(parts: tuple) -> Array:
        values, unit = parts
        return inverse_root(with_unit_diagonal(values, unit * scale))[0] * unit

    return each(basis, (grams, units))


@partial(jax.jit, inline=True)
def _invert(
    hessian: Array, bases: Bases, units: Units, problem: Problem, columns: Columns
) -> ExactInverse:
    """From the loss's Hessian in the bases."""
    k, m = units.unit.shape
    ridge = bases * jnp.hypot(units.root_damping, jnp.sqrt(problem.l2[columns]))
    hessian += _with_class_blocks(jnp.zeros_like(hessian), ridge @ ridge.swapaxes(1, 2))
    if k > 1:  # the penalty sees the step once it has been centred
        shared = jnp.where(problem.l1[columns] == 0, ridge, 0).reshape(k * m, m)
        hessian -= shared @ shared.T / problem.present.sum().astype(shared.dtype)
    moving = units.unit.ravel() > 0
    unit = jnp.where(moving, jax.lax.rsqrt(jnp.diag(hessian)), 0)
    root, jitter = inverse_root(with_unit_diagonal(hessian, unit))
    regular = jitter * jnp.sum(moving * root * root) < 0.1  # the trace bounds the eigenvalues
    root = jnp.einsum("pci,cij->pcj", (root * unit).reshape(-1, k, m), bases).reshape(k * m, -1)
    return ExactInverse(columns, root, units, problem, ~regular)


def _with_class_blocks(matrix: Array, blocks: Bases) -> Array:
    k, m, _ = blocks.shape
    own = jnp.eye(k, dtype=bool)[:, None, :, None]
    return jnp.where(own, blocks[:, :, None], matrix.reshape(k, m, k, m)).reshape(matrix.shape)


def _block_class_grams(block: Block, logits: Logits, columns: Columns, scale: Array) -> Bases:
    h = tails.curvature(logits(block)) * block.weight
    return gram.over_rows(gram.grams, some_columns(block.x, columns[:-1]), scale, h)


def _block_hessian(
    block: Block, logits: Logits, columns: Columns, scale: Array, bases: Bases | None, plan: Plan
) -> Array:
    """Between classes the Hessian is -p p' (x) x x', which is one matrix product."""
    z = logits(block)

    def product(design: gram.Design, lines: Float[Array, "2 k rows"]) -> Array:
        h, p = lines
        if bases is None:
            white, within = design.T[None], gram.grams(design, h, plan.lanes)
        else:
            white = jnp.einsum("cij,nj->cin", bases, design)
            within = jnp.einsum("cin,cjn->cij", white * h[:, None], white)
        if len(z) == 1:
            return within[0]
        stacked = (white * p[:, None]).reshape(-1, len(design))
        return _with_class_blocks(-jnp.einsum("an,bn->ab", stacked, stacked), within)

    lines = tails.curvature(z) * block.weight, losses.probability(z) * jnp.sqrt(block.weight)
    x = some_columns(block.x, columns[:-1])
    return gram.over_rows(product, x, scale, jnp.stack(lines), copies=len(z))
