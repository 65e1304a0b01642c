"""Curvature as one diagonal per class, for when matrices would cost too much.

A diagonal is blind to collinear columns. So the busiest columns, or all, are first rotated into a
basis in which the mean class's Hessian is diagonal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Block, Rows, dense_columns
from jax_linclass.runtime.arrays import add_at, appended, eps_of, largest_places, set_at
from jax_linclass.runtime.linalg import Square, eigenvectors
from jax_linclass.solver import gram
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.curvature.groups import Lines, SummedInverse, curvature_along
from jax_linclass.solver.problem import Logits, PerRow, Problem, Scale, Theta, dot, pull_back
from jax_linclass.solver.quadratic import soft_threshold

Columns = Int[Array, " m"]  # ascending
RowCurvature = Callable[[Block], PerRow]

MOMENTS_PASSES, BUSY_COLUMNS_PASSES, ALL_COLUMNS_PASSES = 6, 10, 3
LOOSEST = 1e6  # past this, a column counts as having no penalty
MOST_LEVELLING, LEVELLING_PER_FREEDOM = 10, 6  # the second is for one degree of freedom per row
TRUSTED_LOGITS = 2.0  # the most that one weight's L1 step may move a logit


@dataclass(frozen=True)
class Diagonal:
    n_rotated: int = 0
    complete: ClassVar[bool] = False
    sample_rows: ClassVar[None] = None

    def seconds(self, costs: Costs) -> float:
        if self.n_rotated < costs.order - 1:
            return costs.one_pass() * (BUSY_COLUMNS_PASSES if self.n_rotated else MOMENTS_PASSES)
        basis = costs.products(costs.n * costs.order**2) + costs.eigenvectors(costs.order)
        return ALL_COLUMNS_PASSES * costs.one_pass() + basis

    def lane_entries(self, costs: Costs, block_rows: int) -> int:
        return 4 * self.n_rotated**2 + 2 * block_rows * self.n_rotated

    def measure(self, rows: Rows, problem: Problem, logits: Logits) -> "Moments":
        curvature = Partial(row_curvature, logits)
        return self.moments(rows, problem, curvature, *self.busy_columns(rows, problem))

    def busy_columns(self, rows: Rows, problem: Problem) -> tuple[Scale, Columns]:
        """Each scaled column's size where it is not zero, and the columns to rotate."""
        squares = rows.reduce(_block_squares, problem.scale, grain="block")
        entry_size = appended(squares / problem.n_rows, 1)
        if not self.n_rotated:
            return entry_size, namespace(squares).arange(0)
        return entry_size, _busiest(problem, entry_size, self.n_rotated)

    def moments(
        self, rows: Rows, problem: Problem, h: RowCurvature, entry_size: Scale, columns: Columns
    ) -> "Moments":
        rotation, scale, weight = None, problem.scale, problem.total_weight
        if self.n_rotated:
            mean_gram = rows.reduce(_block_mean_gram, h, scale, columns, grain="block")
            rotation = Rotation(columns, _shared_basis(mean_gram / weight, problem, columns))
        first, second = rows.reduce(_block_moments, h, scale, rotation, grain="block")
        xp, eps = namespace(first), eps_of(first)
        total = first[:, -1:] + eps**2 * weight
        mean = first[:, :-1] / total * problem.plan.bias
        spread = xp.concatenate([xp.maximum(second - total * mean**2, 4 * eps * second), total], 1)
        return Moments(scale, appended(mean, 0), spread / weight, rotation, entry_size)


def row_curvature(logits: Logits, block: Block) -> PerRow:
    return curvature_along(logits(block), None) * block.weight


class Rotation(NamedTuple):
    columns: Columns
    basis: Float[Array, "m m"]

    def apply(self, v: Lines, back: bool = False) -> Lines:
        m, basis = len(self.columns), self.basis.T if back else self.basis
        place = slice(None), slice(m) if m == v.shape[1] - 1 else self.columns
        return set_at(v, place, v[place] @ basis)


class Moments(NamedTuple):
    """Each scaled column's mean and spread under the curvature of each class.

    For the bias, the mean is zero and the spread is its curvature.
    """

    scale: Scale
    mean: Theta
    spread: Theta
    rotation: Rotation | None
    entry_size: Scale  # a scaled column's size where it is not zero

    def inverse(self, problem: Problem) -> SummedInverse:
        return SummedInverse(self.scaling(problem), None, problem)

    def trusted(self, problem: Problem, gradient: Theta) -> "Moments":
        """A rare column may have no curvature left."""
        xp = namespace(gradient)
        pull = xp.maximum(abs(gradient), problem.l1) * (self.entry_size / self.scale)
        return self._replace(spread=xp.maximum(self.spread, pull / TRUSTED_LOGITS))

    def l1_step(
        self, problem: Problem, theta: Theta, slope: Theta, l1: Scale
    ) -> tuple[Theta, Theta]:
        xp, (unit, mean, _) = namespace(theta), self.scaling(problem)
        descent = (mean * slope[:, -1:] - slope) * unit * unit
        target = soft_threshold(theta + descent, l1 * unit * unit)
        step = xp.where(l1 > 0, target - theta, descent)
        zeroed = self.spread[:, -1] * (mean * step * (target == 0)).sum(axis=1)
        pull = set_at(mean * zeroed[:, None], (..., -1), zeroed, reuse=True)
        return add_at(step, (..., -1), -(mean * step).sum(axis=1)), pull

    def scaling(self, problem: Problem, levelled: bool = True) -> "Scaling":
        xp, rotation = namespace(self.mean), self.rotation
        unit, root_l2, free = self.scale, xp.sqrt(problem.l2), problem.free
        if rotation is not None:  # the basis takes over the rotated columns' units and freedom
            columns, basis = rotation
            basis = basis / self.scale[columns, None] * free.any(axis=0)[columns, None]
            rotated_l2 = xp.linalg.norm(root_l2[columns, None] * basis, axis=0)
            unit, root_l2 = set_at(unit, columns, 1), set_at(root_l2, columns, rotated_l2)
            free = set_at(free, (..., columns), free.any(axis=1, keepdims=True))
            rotation = Rotation(columns, basis)
        size = xp.hypot(unit * xp.sqrt(self.spread), root_l2)
        if levelled and rotation is not None and len(rotation.columns) < len(unit) - 1:
            rest = set_at(free & (root_l2 > 0), (..., rotation.columns), False)
            size = size * _levelling(xp.where(rest, size / root_l2, 0), problem.n_rows)
        return Scaling(xp.where(free & (size > 0), 1 / size, 0), self.mean * unit, rotation)


class Scaling(NamedTuple):
    """Each weight on its own, once its class's bias has followed it, perhaps in another basis."""

    unit: Lines  # one over the root of the curvature, and 0 where not free
    mean: Lines  # 0 for the bias
    rotation: Rotation | None

    def whiten(self, v: Lines) -> Lines:
        v = v if self.rotation is None else self.rotation.apply(v)
        return (v - self.mean * v[:, -1:]) * self.unit

    def size(self, v: Lines) -> Scalar:
        return dot(white := self.whiten(v), white)

    def solve(self, v: Lines) -> Lines:
        w = self.whiten(v) * self.unit
        w = set_at(w, (..., -1), w[:, -1] - (self.mean * w).sum(axis=1), reuse=True)
        return w if self.rotation is None else self.rotation.apply(w, back=True)


def _levelling(stiffness: Theta, n_rows: Scalar) -> Theta:
    """Factors that make columns more alike, from the root of their curvature over their penalty.

    Where columns outnumber rows, most directions change no logit, and only the penalty holds them.
    A plain gradient never enters those, but one that is scaled column by column does. The harm
    grows with the degrees of freedom that the diagonal counts. 0 marks a column to leave alone.
    """
    xp, counted = namespace(stiffness), stiffness > 0
    freedom = xp.where(counted, 1 - stiffness**-2, 0).sum(axis=1, keepdims=True)
    most = xp.clip(LEVELLING_PER_FREEDOM * freedom / n_rows, 1, MOST_LEVELLING)
    return xp.where(counted, xp.fmin(stiffness.max(axis=1, keepdims=True) / stiffness, most), 1)


def _busiest(problem: Problem, entry_size: Scale, count: int) -> Columns:
    """The columns that most rows use and that the penalty holds least."""
    xp = namespace(entry_size)
    looseness = xp.minimum(problem.scale * xp.sqrt(entry_size / problem.l2), LOOSEST)
    used = (entry_size > 0) & problem.free.any(axis=0)
    return largest_places(xp.where(used, xp.log1p(looseness) / entry_size, 0)[:-1], count)


def _block_squares(block: Block, scale: Scale) -> Float[Array, " d"]:
    return ((block.weight > 0).astype(scale.dtype)[None] @ (block.x * (1 / scale[:-1])) ** 2)[0]


def _block_mean_gram(
    block: Block, curvature: RowCurvature, scale: Scale, columns: Columns
) -> Square:
    h = curvature(block).mean(axis=0)
    return gram.gram(gram.design(dense_columns(block.x, columns), appended(scale[columns], 1)), h)


def _block_moments(
    block: Block, curvature: RowCurvature, scale: Scale, rotation: Rotation | None
) -> tuple:
    h = curvature(block)

    def moments(x: Matrix) -> tuple[Theta, Array]:
        return pull_back(h, block._replace(x=x)), h @ x**2

    x = block.x * (1 / scale[:-1])
    if rotation is None:
        return moments(x)
    columns, basis = rotation
    first, second = moments(dense_columns(x, columns) @ basis)
    if len(columns) == x.shape[1]:
        return first, second
    rotated = first[:, :-1], second
    return tuple(set_at(a, (..., columns), b, reuse=True) for a, b in zip(moments(x), rotated))


def _shared_basis(mean_gram: Square, problem: Problem, columns: Columns) -> Float[Array, "m m"]:
    """A basis in which the penalty and the mean class's centred Hessian are both diagonal."""
    xp, sums, total = namespace(mean_gram), mean_gram[-1, :-1], mean_gram[-1, -1]
    covariance = mean_gram[:-1, :-1] - xp.outer(sums, sums / total) * problem.plan.bias
    penalty = (problem.l2 / problem.scale / problem.scale)[columns]
    # The small ridge outweighs rounding, and orders the basis even where there is no penalty.
    size = mean_gram.diagonal()[:-1]
    unit = (penalty + eps_of(size) ** 0.5 * xp.where(size > 0, size, 1)) ** -0.5
    return unit[:, None] * eigenvectors(covariance * unit * unit[:, None])
