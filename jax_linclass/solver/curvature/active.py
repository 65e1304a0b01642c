"""Curvature for wide sparse rows under L1: a block per class, over the few weights that it uses.

The blocks differ in size from class to class and from step to step, so only NumPy can hold them.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from jax_linclass.core.losses import Scalar
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Rows
from jax_linclass.rows.host import HostRows
from jax_linclass.runtime.control import in_threads
from jax_linclass.runtime.linalg import inverse_root, with_unit_diagonal
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.curvature.diagonal import Diagonal, Moments, row_curvature
from jax_linclass.solver.problem import Logits, Problem, Scale, Theta, dot

MOST_ACTIVE = 1500  # in a block; the columns that fewest rows use are left to the diagonal
DAMPING = 0.01  # of the diagonal, since the active set changes under a block
MEASURE_PASSES = 30


@dataclass(frozen=True)
class ActiveBlocks:
    complete: ClassVar[bool] = False
    sample_rows: ClassVar[None] = None

    def seconds(self, costs: Costs) -> float:
        return MEASURE_PASSES * costs.one_pass()

    def lane_entries(self, costs: Costs, block_rows: int) -> int:
        return costs.k * MOST_ACTIVE**2

    def measure(self, rows: Rows, problem: Problem, logits: Logits) -> "_Blocks":
        """Over what is free, which under L1 is what is active."""
        moments = Diagonal().measure(rows, problem, logits)
        return _Blocks(
            moments, rows.reduce(_factor_blocks, problem, logits, moments, grain="stack")
        )


def _factor_blocks(rows: HostRows, problem: Problem, logits: Logits, moments: Moments) -> list:
    h = rows.map(lambda block: row_curvature(logits, block))
    x = sparse.hstack([rows.whole.x.csr, np.ones((h.shape[1], 1), h.dtype)], format="csr").tocsc()

    def factor(c: int) -> tuple[Matrix, Matrix]:
        columns = np.flatnonzero(problem.free[c])
        columns = columns[np.argsort(moments.entry_size[columns], kind="stable")[:MOST_ACTIVE]]
        scale = problem.scale[columns]
        part = (x[:, columns] / scale * np.sqrt(h[c] / problem.total_weight)[:, None]).tocsr()
        values = (part.T @ part).toarray()
        size = np.hypot(scale * np.sqrt((1 + DAMPING) * values.diagonal()), problem.l1[columns])
        unit = np.nan_to_num(1 / np.hypot(size, np.sqrt(problem.l2[columns])), posinf=0)
        root = inverse_root(with_unit_diagonal(values, scale * unit))[0] if len(unit) else values
        return columns, root * unit

    return in_threads(factor, range(len(h)))


class _Blocks(NamedTuple):
    moments: Moments
    roots: list[tuple[Matrix, Matrix]]  # each class's columns, and R with R' R their inverse

    @property
    def scale(self) -> Scale:
        return self.moments.scale

    def trusted(self, problem: Problem, gradient: Theta) -> "_Blocks":
        return self._replace(moments=self.moments.trusted(problem, gradient))

    def l1_step(
        self, problem: Problem, theta: Theta, slope: Theta, l1: Scale
    ) -> tuple[Theta, Theta]:
        return self.moments.l1_step(problem, theta, slope, l1)

    def inverse(self, problem: Problem) -> "_Inverse":
        spread = self.moments.spread * self.scale * self.scale + problem.l2
        rest = np.where(problem.free & (spread > 0), 1 / spread, 0)
        for line, (columns, _) in zip(rest, self.roots):
            line[columns] = 0
        return _Inverse(self.roots, rest, problem)


class _Inverse(NamedTuple):
    roots: list[tuple[Matrix, Matrix]]
    rest: Matrix  # the inverse diagonal, for what has become active since
    problem: Problem

    def solve(self, v: Theta) -> Theta:
        v = self.problem.centred(v) * self.problem.free
        solved = v * self.rest
        for line, values, (columns, root) in zip(solved, v, self.roots):
            line[columns] = (root @ values[columns]) @ root
        return self.problem.centred(solved * self.problem.free)

    def size(self, v: Theta) -> Scalar:
        return dot(v, self.solve(v))
