"""Curvature as matrices: the whole Hessian, or a block per class and per group of classes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Bool, Float

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Block, Rows, Stack
from jax_linclass.runtime.arrays import matvec, vecmat
from jax_linclass.runtime.control import each, each_in_place, when
from jax_linclass.runtime.linalg import Square, inverse_root, with_unit_diagonal
from jax_linclass.runtime.sizes import SMALL_SIZES, round_up
from jax_linclass.solver import gram
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.curvature.groups import (
    Groups,
    Lines,
    SummedInverse,
    curvature_along,
    find_groups,
    free_lines,
)
from jax_linclass.solver.plan import Plan
from jax_linclass.solver.problem import Logits, Problem, Scale, Theta, dot
from jax_linclass.solver.quadratic import Line, quadratic_lasso

MAX_ORDER = 4096
MAX_ENTRIES = 2**25  # over all the classes' blocks
SAMPLE_PASSES = 0.7  # what a sample's products may cost, if it is then large enough
AMPLE_PASSES = 3  # and for a lone two-class fit, whose few steps a thin sample would double
MOST_OVERSAMPLING = 30
GATHER_VALUES = 50  # for a row of a sample
DRAW_VALUES = 1.7  # for each row that it is drawn from
EXPANDING_GATHERS = 7  # for each entry of a sparse matrix
ALIKE = 1e-3  # classes whose shares of the rows differ by less can share a matrix


def fewest_rows(order: int) -> int:
    """For a sample to determine a matrix."""
    return 3 * order + 500


@dataclass(frozen=True)
class _Kind:
    sample_rows: int | None = None
    n_groups: int = 0

    def sizes(self, costs: Costs) -> tuple[int, int, int]:
        """The number of matrices, their order, and the Gram matrices that make them up."""
        raise NotImplementedError

    def fits(self, costs: Costs, most_entries: int) -> bool:
        count, order, _ = self.sizes(costs)
        return order <= MAX_ORDER and count * order**2 <= most_entries

    def seconds(self, costs: Costs) -> float:
        if not self.fits(costs, MAX_ENTRIES):
            return np.inf
        (count, order, n_grams), rows = self.sizes(costs), self.sample_rows
        time = (rows or costs.n) * costs.gram_row(n_grams) + count * costs.inverse(order)
        time += costs.one_pass() * (bool(self.n_groups) + (1 if rows else SAMPLE_PASSES))
        if rows is not None:
            time += costs.values(count * (GATHER_VALUES * rows + DRAW_VALUES * costs.n))
        return time + costs.gathers(EXPANDING_GATHERS * count)

    def sampled(self, costs: Costs, ample: bool = False) -> Self:
        """From a sample, if that is clearly quicker. All rows also compile sooner."""
        _, order, n_grams = self.sizes(costs)
        least = fewest_rows(order)
        per_pass = costs.one_pass() / costs.gram_row(n_grams)
        wanted = max(SAMPLE_PASSES * per_pass, ample * min(AMPLE_PASSES * per_pass, 3 * least))
        rows = round_up(int(min(max(wanted, least), MOST_OVERSAMPLING * least)))
        sampled, small = replace(self, sample_rows=rows), costs.n <= SMALL_SIZES[-1]
        worth = 1.1 * sampled.seconds(costs) + 8 * costs.profile.launch_s * small
        return self if self.seconds(costs) < worth else sampled

    def lane_entries(self, costs: Costs, block_rows: int) -> int:
        count, order, n_grams = self.sizes(costs)
        shared = self.sample_rows is None and block_rows * costs.order**2 <= gram.PIECE_ENTRIES
        weighted = 0 if shared else 2 * n_grams * costs.order * (self.sample_rows or block_rows)
        return 4 * count * order**2 + weighted


@dataclass(frozen=True)
class Full(_Kind):
    complete: ClassVar[bool] = True

    def sizes(self, costs: Costs) -> tuple[int, int, int]:
        return 1, costs.k * costs.order, costs.k * (costs.k + 1) // 2

    def measure(self, rows: Rows, problem: Problem, logits: Logits) -> "Matrices":
        fn, grain = (_sampled_full, "stack") if self.sample_rows else (_block_full, "block")
        values = rows.reduce(fn, logits, problem.scale, problem.plan, grain=grain)  # type: ignore[arg-type]
        return Matrices(problem.scale, values[None] / problem.total_weight, None)


def _block_full(block: Block, logits: Logits, scale: Scale, plan: Plan) -> Square:
    h = gram.row_hessians(logits(block), block.weight)
    return gram.over_rows(partial(gram.kronecker_gram, lanes=plan.lanes), block.x, scale, h)


def _sampled_full(stack: Stack, logits: Logits, scale: Scale, plan: Plan) -> Square:
    """Rows are drawn by their curvature times their length."""

    def score(block: Block) -> Array:
        trace = curvature_along(logits(block), None).sum(axis=0)
        return trace * block.weight * gram.row_lengths(block, scale)

    def matrix(places: Array, factor: Array) -> Square:
        sample = stack.take(places)
        h = gram.row_hessians(logits(sample), sample.weight * factor)
        return gram.kronecker_gram(gram.design(sample.x, scale), h)

    return gram.over_sample(matrix, stack.map(score), plan.curvature.sample_rows or 0, len(scale))


@dataclass(frozen=True)
class PerClass(_Kind):
    complete: ClassVar[bool] = False

    def sizes(self, costs: Costs) -> tuple[int, int, int]:
        return costs.k + self.n_groups, costs.order, costs.k + self.n_groups

    def measure(self, rows: Rows, problem: Problem, logits: Logits) -> "Matrices":
        groups = find_groups(rows, problem, logits, self.n_groups)
        fn, grain = (_sampled_classes, "stack") if self.sample_rows else (_block_classes, "block")
        values = rows.reduce(fn, logits, problem.scale, groups, problem.plan, grain=grain)  # type: ignore[arg-type]
        return Matrices(problem.scale, values / problem.total_weight, groups)


def _block_classes(
    block: Block, logits: Logits, scale: Scale, groups: Groups | None, plan: Plan
) -> Array:
    h = curvature_along(logits(block), groups) * block.weight
    return gram.over_rows(partial(gram.grams, lanes=plan.lanes), block.x, scale, h)


def _sampled_classes(
    stack: Stack, logits: Logits, scale: Scale, groups: Groups | None, plan: Plan
) -> Array:
    """Each class draws rows of its own, unless all weigh them alike, as at a cold start."""
    h, lengths = stack.map(
        lambda b: (curvature_along(logits(b), groups) * b.weight, gram.row_lengths(b, scale))
    )
    xp, totals = namespace(h), h.sum(axis=1, keepdims=True)
    shares = h / (totals + float(np.finfo(h.dtype).tiny))

    def matrix(shares: Float[Array, " n"]) -> Square:
        places, factor = gram.draw(shares * lengths, plan.curvature.sample_rows or 0)
        weights = shares[xp.minimum(places, len(shares) - 1)] * factor
        return gram.gram(gram.design(stack.take(places).x, scale), weights)

    first = matrix(shares[0])

    def line(shares_of_line: Float[Array, " n"]) -> Square:
        unlike = abs(shares_of_line - shares[0]).sum() > ALIKE
        return when(unlike, lambda: matrix(shares_of_line), first)

    return each(line, shares, True, plan.batch) * totals[..., None]


class Matrices(NamedTuple):
    """Of the scaled columns."""

    scale: Scale
    values: Float[Array, "count order order"]
    groups: Groups | None

    def inverse(self, problem: Problem) -> SummedInverse:
        def root(values: Square, lines: tuple) -> Square:
            matrix, unit = _unit_diagonal(problem, values, *lines)
            return inverse_root(matrix)[0] * unit

        roots = each_in_place(
            root, self.values, self._per_matrix(problem), self._heavy, problem.plan.batch
        )
        return SummedInverse(_Roots(roots), self.groups, problem)

    def trusted(self, problem: Problem, gradient: Theta) -> "Matrices":
        return self

    def l1_step(
        self, problem: Problem, theta: Theta, slope: Theta, l1: Scale
    ) -> tuple[Theta, Theta]:
        xp = namespace(theta)

        def one_matrix(parts: tuple) -> tuple[Line, Line]:
            values, scale, l2, free, theta, slope, l1 = parts
            matrix, unit = _unit_diagonal(problem, values, scale, l2, free)
            size = xp.where(unit > 0, 1 / unit, 0)
            start = theta * size
            step = quadratic_lasso(matrix, start, slope * unit, l1 * unit)
            zeroed = (start + step == 0) & (l1 > 0) & free
            return xp.where(zeroed, -theta, step * unit), size * (matrix @ (zeroed * step))

        count = len(self.values)
        lines = (xp.broadcast_to(a, theta.shape).reshape(count, -1) for a in (theta, slope, l1))
        step, pull = each(
            one_matrix,
            (self.values, *self._per_matrix(problem), *lines),
            self._heavy,
            problem.plan.batch,
        )
        return step.reshape(theta.shape), pull.reshape(theta.shape)

    @property
    def _heavy(self) -> bool:
        return self.values.shape[1] > 128

    def _per_matrix(self, problem: Problem) -> tuple:
        """The scale, L2 penalty and freedom of each matrix's parameters."""
        xp, free = namespace(self.values), free_lines(problem, self.groups)
        zeros = xp.zeros(free.shape, self.scale.dtype)
        lines = self.scale + zeros, problem.l2 + zeros, free
        return tuple(a.reshape(self.values.shape[:2]) for a in lines)


class _Roots(NamedTuple):
    roots: Float[Array, "count order order"]

    def whiten(self, v: Lines) -> Array:
        return matvec(self.roots, v.reshape(len(self.roots), -1))

    def size(self, v: Lines) -> Scalar:
        return dot(white := self.whiten(v), white)

    def solve(self, v: Lines) -> Lines:
        return vecmat(self.whiten(v), self.roots).reshape(v.shape)


def _unit_diagonal(
    problem: Problem, values: Square, scale: Line, l2: Line, free: Bool[Array, " order"]
) -> tuple[Square, Line]:
    """`unit * Hessian * unit`, whose diagonal is 1, and `unit`, which is 0 where not free."""
    xp = namespace(values)
    # Squaring nothing in the user's units keeps columns of 1e-200 or 1e200 in range.
    size = xp.hypot(scale * xp.sqrt(xp.maximum(values.diagonal(), 0)), xp.sqrt(l2))
    unit = xp.where(free & (size > 0), 1 / size, 0)
    matrix, (k, width) = with_unit_diagonal(values, scale * unit), problem.free.shape
    if len(unit) > width:
        # Moving all classes alike changes nothing. Any curvature there makes the matrix regular.
        sizes = xp.where(unit > 0, size, 0).reshape(k, width)
        shared = xp.where((problem.l1 == 0) & (sizes > 0), sizes / sizes.max(axis=0), 0).ravel()
        column = np.arange(len(unit)) % width
        matrix = matrix + (column == column[:, None]) * shared * (shared[:, None] / k)
    return matrix, unit
