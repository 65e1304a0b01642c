"""The exact Hessian over some of the columns, inverted so that Newton's equations can be solved.

A Gram matrix squares the condition number. So for hard problems the columns are first made
orthogonal under each class's curvature, and the Hessian is measured in that basis, as in the
algorithm CholeskyQR2.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from jaxtyping import Array, Float, Int

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Block, Rows, some_columns
from jax_linclass.runtime.arrays import appended, eps_of, largest_places, set_at, times_transposed
from jax_linclass.runtime.control import Flag, each
from jax_linclass.runtime.linalg import inverse_root, with_unit_diagonal
from jax_linclass.solver import gram
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.curvature.matrices import Full
from jax_linclass.solver.plan import Plan
from jax_linclass.solver.problem import Logits, Problem, Scale, Theta, dot
from jax_linclass.solver.tails import derivatives

Columns = Int[Array, " m"]  # ascending, and the last is the bias
PerColumn = Float[Array, "k m"]
Bases = Float[Array, "k m m"]

# Damping keeps a step from following rounding error where a penalty can answer for the rest: along
# columns that L1 keeps active though they depend on each other, or that only certain rows use. It
# is a little more than rounding beside the curvature, and limited beside the penalty.
DAMPING, LEAST_DAMPING_IN_EPS = 1e-10, 2048
MOST_ROOT_DAMPING_IN_L1 = 100
MOST_DAMPING_IN_L2_EPS = 1e-10


@dataclass(frozen=True)
class Exact(Full):
    """The whole Hessian as the proof measures it, for a descent with no L1 penalty."""

    complete: ClassVar[bool] = True

    def measure(self, rows: Rows, problem: Problem, logits: Logits) -> "ExactInverse":  # type: ignore[override]
        anywhere = problem.free.astype(problem.scale.dtype)
        columns = namespace(anywhere).arange(anywhere.shape[1])
        return exact_inverse(rows, problem, logits, anywhere, columns, damped=False)


def exact_seconds(costs: Costs, m: int, n_rows: int, whiten: bool) -> float:
    k = costs.k
    n_grams = (k > 1) * k * k + k * (3 if whiten else 1)
    return n_rows * (costs.products(n_grams * m * m) + costs.reading(5 * k * m)) + costs.inverse(
        k * m
    )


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
    singular: Flag  # whether some direction's curvature is lost in rounding

    @property
    def scale(self) -> Scale:
        return self.problem.scale

    def inverse(self, problem: Problem) -> "ExactInverse":
        return self

    def whiten(self, v: Theta) -> Float[Array, " k*m"]:
        return self.root @ v[:, self.columns].ravel()

    def solve(self, v: Theta) -> Theta:
        return self.problem.centred(self.widen((self.whiten(v) @ self.root).reshape(len(v), -1)))

    def size(self, v: Theta) -> Scalar:
        return dot(white := self.whiten(v), white)

    def widen(self, values: Array) -> Theta:
        """With zeros in the other columns."""
        zeros = namespace(values).zeros(self.problem.free.shape, values.dtype)
        if len(self.columns) == len(self.scale):
            return zeros + values
        return set_at(zeros, (..., self.columns), values, reuse=True)


def loosest_columns(problem: Problem, theta: Theta, count: int) -> Columns:
    """The bias, and the columns that the penalty holds least for their size."""
    xp = namespace(theta)
    order = theta.shape[1]
    if count in (1, order):
        return xp.arange(order - count, order)
    looseness = xp.log(problem.scale) - xp.log(xp.sqrt(problem.l2) + problem.l1)
    if problem.plan.has_l1 or problem.plan.unpenalised:  # otherwise all lanes pick the same
        looseness = xp.where(problem.active(theta).any(axis=0), looseness, -xp.inf)
    return appended(largest_places(looseness[:-1], count - 1), order - 1)


def exact_inverse(
    rows: Rows, problem: Problem, logits: Logits, theta: Theta, columns: Columns, damped: bool
) -> ExactInverse:
    """`theta` says which weights L1 holds at zero."""
    xp, scale, total = namespace(theta), problem.scale[columns], problem.total_weight

    def hessian(bases: Bases | None) -> Array:
        values = rows.reduce(
            _block_hessian, logits, columns, scale, bases, problem.plan, grain="block"
        )
        return values / total

    if problem.plan.whiten:
        grams = rows.reduce(_block_class_grams, logits, columns, scale, grain="block") / total
        units = _units(xp.diagonal(grams, axis1=1, axis2=2), problem, theta, columns, damped)
        bases = _class_bases(grams, units.unit, scale)
        return _invert(hessian(bases * scale), bases, units, problem, columns)
    values = hessian(None)
    units = _units(xp.diag(values).reshape(len(theta), -1), problem, theta, columns, damped)
    unit = (units.unit * scale).ravel()
    bases = units.unit[:, None] * xp.eye(len(columns), dtype=unit.dtype)
    return _invert(values * unit * unit[:, None], bases, units, problem, columns)


def _units(
    diagonal: PerColumn, problem: Problem, theta: Theta, columns: Columns, damped: bool
) -> Units:
    xp = namespace(diagonal)
    l1, root_l2 = problem.l1[columns], xp.sqrt(problem.l2[columns])
    root_curvature, eps = problem.scale[columns] * xp.sqrt(diagonal), eps_of(l1)
    little = max(DAMPING, LEAST_DAMPING_IN_EPS * eps) ** 0.5 * root_curvature.max(axis=0)
    most = MOST_ROOT_DAMPING_IN_L1 * l1 + (MOST_DAMPING_IN_L2_EPS / eps) ** 0.5 * root_l2
    root_damping = damped * xp.minimum(little, most)
    size = xp.hypot(root_curvature, xp.hypot(root_damping, root_l2))
    moving = problem.active(theta)[:, columns]
    if len(theta) > 1:
        # Moving all classes alike changes no probability, so one of them stands still: the
        # commonest or, under L1, the nearest to zero.
        nearest = xp.where(problem.present, abs(theta[:, columns]), xp.inf).argmin(axis=0)
        reference = xp.where(l1 == 0, problem.prior.argmax(), nearest)
        moving &= xp.arange(len(theta))[:, None] != reference
    return Units(root_curvature, root_damping, xp.where(moving & (size > 0), 1 / size, 0))


def _class_bases(grams: Bases, units: PerColumn, scale: Array) -> Bases:
    """For each class, R such that R (its own Hessian) R' is near the identity."""

    def basis(parts: tuple) -> Array:
        values, unit = parts
        return inverse_root(with_unit_diagonal(values, unit * scale))[0] * unit

    return each(basis, (grams, units))


def _invert(
    hessian: Array, bases: Bases, units: Units, problem: Problem, columns: Columns
) -> ExactInverse:
    """From the loss's Hessian in the bases."""
    xp = namespace(hessian)
    k, m = units.unit.shape
    ridge = bases * xp.hypot(units.root_damping, xp.sqrt(problem.l2[columns]))
    hessian += _with_class_blocks(xp.zeros_like(hessian), times_transposed(ridge, ridge))
    if k > 1:  # the penalty sees the step once it has been centred
        shared = xp.where(problem.l1[columns] == 0, ridge, 0).reshape(k * m, m)
        hessian -= shared @ shared.T / problem.present.sum(dtype=shared.dtype)
    moving = units.unit.ravel() > 0
    unit = xp.where(moving, hessian.diagonal() ** -0.5, 0)
    root, jitter = inverse_root(with_unit_diagonal(hessian, unit))
    regular = jitter * xp.sum(moving * root * root) < 0.1  # the trace bounds the eigenvalues
    root = (
        ((root * unit).reshape(-1, k, m).swapaxes(0, 1) @ bases).swapaxes(0, 1).reshape(k * m, -1)
    )
    return ExactInverse(columns, root, units, problem, ~regular)


def _with_class_blocks(matrix: Array, blocks: Bases) -> Array:
    xp = namespace(blocks)
    k, m, _ = blocks.shape
    own = xp.eye(k, dtype=bool)[:, None, :, None]
    return xp.where(own, blocks[:, :, None], matrix.reshape(k, m, k, m)).reshape(matrix.shape)


def _block_class_grams(block: Block, logits: Logits, columns: Columns, scale: Array) -> Bases:
    h = derivatives(logits(block)).curvature() * block.weight
    return gram.over_rows(gram.grams, some_columns(block.x, columns[:-1]), scale, h)


def _block_hessian(
    block: Block, logits: Logits, columns: Columns, scale: Array, bases: Bases | None, plan: Plan
) -> Array:
    """Between classes the Hessian is -p p' (x) x x', which is one matrix product."""
    row, xp = derivatives(z := logits(block)), namespace(scale)

    def product(design: gram.Design, lines: Array) -> Array:
        h, p = lines
        if bases is None:
            white, within = design.T[None], gram.grams(design, h, plan.lanes)
        else:
            white = times_transposed(bases.reshape(-1, len(scale)), design).reshape(
                len(z), len(scale), -1
            )
            within = times_transposed(white * h[:, None], white)
        if len(z) == 1:
            return within[0]
        stacked = (white * p[:, None]).reshape(-1, len(design))
        return _with_class_blocks(-times_transposed(stacked, stacked), within)

    lines = row.curvature() * block.weight, row.p * xp.sqrt(block.weight)
    x = some_columns(block.x, columns[:-1])
    return gram.over_rows(product, x, scale, xp.stack(lines), copies=len(z))
