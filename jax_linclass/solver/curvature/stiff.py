"""Curvature for wide sparse rows under a weak L2 penalty: the stiffest rows whole, on a diagonal.

There the Hessian is mostly the work of a few rows: long ones, and those that the model is unsure
of. Woodbury's identity inverts their part exactly, as in DiSCO (Ma and Takáč, 2016). They differ
from class to class and from step to step, so only NumPy can hold them.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from jax_linclass.core.losses import Scalar
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Rows
from jax_linclass.rows.host import HostRows
from jax_linclass.runtime.control import in_threads
from jax_linclass.runtime.linalg import inverse_root
from jax_linclass.solver.curvature.diagonal import Diagonal, Moments, Scaling, row_curvature
from jax_linclass.solver.curvature.groups import Lines, SummedInverse
from jax_linclass.solver.curvature.matrices import MAX_ENTRIES
from jax_linclass.solver.problem import Logits, Problem, Scale

STIFF = 8  # a row's curvature along itself, over the penalty's
STIFFEST = 1e8  # that float64 can take out again; the rest of it stays on the diagonal
ROWS_PER_ROOT_ENTRY = 0.6  # so that their matrix costs no more to apply than a pass


@dataclass(frozen=True)
class StiffRows(Diagonal):
    """The diagonal alone, while no row is stiff."""

    def measure(self, rows: Rows, problem: Problem, logits: Logits) -> "Moments | _Measured":  # type: ignore[override]
        assert isinstance(rows, HostRows)
        x, h = rows.whole.x.csr, rows.map(lambda block: row_curvature(logits, block))
        entry_size, columns = self.busy_columns(rows, problem)
        looseness = 1 / (problem.l2[:-1] * problem.total_weight)
        looseness[columns] = 0  # which the diagonal's own basis deals with
        stiffness = h * rows.map(lambda block: (block.x**2).times_transposed(looseness[None]))
        most = min(ROWS_PER_ROOT_ENTRY * math.sqrt(x.nnz), math.sqrt(MAX_ENTRIES / len(h)))
        parts = []
        if stiffness.max() > STIFF:
            parts = [
                _taken_out(x, own, size, int(most), problem) for own, size in zip(h, stiffness)
            ]
        # Blocks carry what is left of the curvature in their offset.
        rest = replace(rows, whole=rows.whole._replace(offset=h.T))
        moments = self.moments(rest, problem, lambda b: b.offset.T, entry_size, columns)  # type: ignore[union-attr]
        return _Measured(jax.tree.map(_widened, moments), parts) if parts else moments


def _taken_out(x: Matrix, h: Matrix, stiffness: Matrix, most: int, problem: Problem) -> Matrix:
    """U for one class's stiffest rows. Their curvature leaves `h`, down to a stiffness of 1."""
    places = np.flatnonzero(stiffness > 1)
    places = places[np.argsort(-stiffness[places], kind="stable")[:most]]
    left = h[places] / np.minimum(stiffness[places], STIFFEST)
    factors = np.sqrt((h[places] - left) / problem.total_weight, dtype=float)
    h[places] = left
    part = sparse.hstack([x[places], np.ones((len(places), 1))], format="csr")
    return sparse.diags_array(factors) @ part


def _widened(values: Matrix) -> Matrix:
    return values.astype(float) if values.dtype.kind == "f" else values


class _Measured(NamedTuple):
    rest: Moments
    parts: list[Matrix]  # U for each class, with U' U the curvature of its stiff rows

    @property
    def scale(self) -> Scale:
        return self.rest.scale

    def inverse(self, problem: Problem) -> SummedInverse:
        base = self.rest.scaling(problem, levelled=False)
        roots = in_threads(lambda c: _kernel_root(base, c, self.parts[c]), range(len(self.parts)))
        return SummedInverse(_Woodbury(base, self.parts, roots), None, problem)


def _kernel_root(base: Scaling, c: int, part: Matrix) -> Matrix:
    """R, with R' R the inverse of I + W W'. W is `base.whiten(part)`, which would be dense."""
    if not part.shape[0]:
        return np.eye(0)
    assert base.rotation is not None
    (columns, basis), unit, mean = base.rotation, base.unit[c].copy(), base.mean[c]
    bias = part[:, [-1]].toarray()
    rotated = (part[:, columns] @ basis - bias * mean[columns]) * unit[columns]
    unit[columns] = 0
    others, centre = part @ sparse.diags_array(unit), mean * unit
    cross = bias * (others @ centre - bias[:, 0] * (centre @ centre) / 2)
    kernel = (others @ others.T).toarray() + rotated @ rotated.T - cross - cross.T
    return inverse_root(kernel + np.eye(len(kernel)))[0]


class _Woodbury(NamedTuple):
    base: Scaling
    parts: list[Matrix]
    roots: list[Matrix]

    def solve(self, v: Lines) -> Lines:
        lines = zip(self.base.solve(v), self.parts, self.roots)
        held = np.stack([(root @ (part @ line)) @ root @ part for line, part, root in lines])
        return self.base.solve(v - held).astype(v.dtype)

    def size(self, v: Lines) -> Scalar:
        solved = self.base.solve(v)
        held = (root @ (part @ line) for line, part, root in zip(solved, self.parts, self.roots))
        return v.dtype.type(np.vdot(v, solved) - sum(line @ line for line in held))
