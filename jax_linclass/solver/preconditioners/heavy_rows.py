"""For wide sparse rows under a weak L2 penalty: the heaviest rows whole, on top of a diagonal.

There the Hessian is mostly the work of a few rows: long ones, and those that the model is unsure
of. Woodbury's identity inverts their part exactly, as in DiSCO (Ma and Takáč, 2016). They differ
from class to class and from step to step, so only NumPy can hold them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.design import Columns
from jax_linclass.rows.host import HostRows
from jax_linclass.runtime.arrays import appended
from jax_linclass.runtime.linalg import inverse_root
from jax_linclass.runtime.threads import in_threads
from jax_linclass.solver.objective import Problem, Theta
from jax_linclass.solver.preconditioners.diagonal import Curvature, Diagonal, build_diagonal

HEAVY = 8  # a row's curvature along itself, over the penalty's
HEAVIEST = 1e8  # that float64 can take out again; the rest of it stays on the diagonal
ROWS_PER_ROOT_ENTRY = 0.6  # so that their matrix costs no more to apply than a pass
FULLEST_SPARSE = 0.02  # past this, a dense product is quicker
MOST_ENTRIES = 2**25  # over all the classes' matrices


class HeavyRows(NamedTuple):
    base: Diagonal
    parts: list[Matrix]  # U for each class, with U' U the curvature of its heavy rows
    roots: list[Matrix]  # R for each class, with R' R the inverse of I + U base U'

    def solve(self, v: Theta) -> Theta:
        lines = zip(self.base.solve(v.astype(float)), self.parts, self.roots)
        held = np.stack([(root @ (part @ line)) @ root @ part for line, part, root in lines])
        return self.base.solve(v - held).astype(v.dtype)


def most_heavy_rows(n_entries: float, k: int) -> int:
    return int(min(ROWS_PER_ROOT_ENTRY * math.sqrt(n_entries), math.sqrt(MOST_ENTRIES / k)))


def build_heavy_rows(
    rows: HostRows, problem: Problem, curvature: Curvature, columns: Columns
) -> HeavyRows | Diagonal:
    """The diagonal alone, while no row is heavy."""
    h, x, unit = rows.map(curvature), rows.source.x, rows.unit
    looseness = 1 / (problem.l2 * problem.total_weight)
    looseness[columns] = 0  # which the diagonal's own basis deals with
    heaviness = h * rows.map(lambda block: block.design.squared().times(looseness[None]))
    if not heaviness.max() > HEAVY:
        return build_diagonal(rows, problem, curvature, columns, levelled=True)
    most, parts = most_heavy_rows(x.csr.nnz, len(h)), []
    for own, size in zip(h, heaviness):
        # These rows' curvature leaves h, down to a heaviness of 1.
        places = np.flatnonzero(size > 1)
        places = places[np.argsort(-size[places], kind="stable")[:most]]
        left = own[places] / np.minimum(size[places], HEAVIEST)
        factors = np.sqrt((own[places] - left) / problem.total_weight, dtype=float)
        own[places] = left
        part = sparse.hstack([x.csr[places], np.ones((len(places), 1))], format="csr")
        part.data *= appended(unit, 1)[part.indices] * factors.repeat(np.diff(part.indptr))
        parts.append(part)
    # Blocks carry what is left of the curvature in their offset.
    lefts = np.split(h, np.cumsum([len(block.weight) for block in rows.blocks])[:-1], axis=1)
    rest = tuple(block._replace(offset=left) for block, left in zip(rows.blocks, lefts))
    base = build_diagonal(rows.with_blocks(rest), problem, lambda b: b.offset, columns)
    roots = in_threads(lambda c: _kernel_root(base, c, parts[c]), range(len(parts)))
    return HeavyRows(base, parts, roots)


def _kernel_root(base: Diagonal, c: int, part: Matrix) -> Matrix:
    """U base U' is W W', for a W that would be dense: U with its columns centred and rotated."""
    if not part.shape[0]:
        return np.eye(0)
    assert base.rotation is not None
    (columns, basis), mean = base.rotation, base.mean[c]
    unit = np.sqrt(base.inverse[c], dtype=float)
    bias = part.data[part.indptr[1:] - 1, None]
    rotated = (part[:, columns] @ basis - bias * mean[columns]) * unit[columns]
    unit[columns] = 0
    others, centre = part.copy(), mean * unit
    others.data *= unit[others.indices]
    others.eliminate_zeros()
    cross = bias * (others @ centre - bias[:, 0] * (centre @ centre) / 2)
    others = others.toarray() if others.nnz > FULLEST_SPARSE * math.prod(others.shape) else others
    kernel = np.asarray(others @ others.T + rotated @ rotated.T) - cross - cross.T
    return inverse_root(kernel + np.eye(len(kernel)))[0]
