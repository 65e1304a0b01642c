"""The middle of the sandwich: outer products of independent draws' gradients, about their mean."""

from collections.abc import Iterator

import numpy as np

from jax_linclass.core import losses
from jax_linclass.inference.information import Information
from jax_linclass.inputs.batch import Matrix, Numbers, take
from jax_linclass.inputs.groups import numbered
from jax_linclass.rows.block import Block
from jax_linclass.rows.weights import Reading
from jax_linclass.runtime import meshes
from jax_linclass.runtime.threads import own_threads
from jax_linclass.solver import gram
from jax_linclass.solver.objective import Theta
from jax_linclass.solver.result import ColumnsError

PIECE_ENTRIES = 2**22
FEWEST_GROUPS = 3
DEPENDENT, DECIDES = 1e-12, 1 - 1e-4


class LoneGroupError(ColumnsError):
    """`columns` single out one group, as its dummy does."""

    def __str__(self) -> str:
        return (
            f"The columns [{self.listed()}] single out one of the groups, as a dummy for it does. "
            "That group alone then decides a weight, and clustered errors would be far too small. "
            "Drop or pool such columns, or leave out groups."
        )


def row_spread(info: Information, reading: Reading) -> np.ndarray:
    power = np.float64(2 if reading.row_is_one_draw else 1)
    with own_threads(), np.errstate(all="ignore"):
        products, sums, total = info.rows.reduce(_block_scores, info.theta, power, copies=True)
    pull = info.penalty_slope.ravel()  # minus the mean gradient
    cross = np.outer(sums.ravel(), pull)
    return products + cross + cross.T + total * np.outer(pull, pull)


def _residuals(block: Block, theta: Theta) -> losses.PerLogit:
    z = block.logits(theta)
    return losses.residual(losses.probabilities(z), losses.targets(block.y, z))


def _block_scores(block: Block, theta: Theta, power: Matrix) -> tuple:
    def product(a: gram.Transposed, weight: Matrix, r: losses.PerLogit) -> Matrix:
        return gram.gram((a * r[:, None]).reshape(theta.size, -1), weight)

    r, weight = _residuals(block, theta), block.weight**power
    products = gram.in_pieces(product, block.design, weight, theta.size, r)
    return products, block.design.pull_back(r * weight), weight.sum()


def cluster_spread(info: Information, reading: Reading, groups: Numbers) -> np.ndarray:
    """Each group is one draw. It has the correction for few groups that statsmodels applies."""
    data = info.data
    if data.streamed or meshes.spans_processes(data.mesh):
        raise ValueError("groups needs x and y as arrays in one process.")
    batch, weight, size = next(data.chunks()), data.row_weights(), info.theta.size
    member = numbered(groups, data.n_rows)
    rows = np.flatnonzero(weight)[np.argsort(member[weight > 0], kind="stable")]
    if (n_groups := count_groups(info, groups)) < FEWEST_GROUPS:
        raise ValueError(
            f"groups names {n_groups} group(s) with weight, too few to show how groups vary. "
            f"Clustered errors need at least {FEWEST_GROUPS}, and are reliable from some tens."
        )
    _check_no_group_decides(info, rows, member)
    products = np.zeros((size, size))
    unfinished = np.zeros(size)
    step = max(PIECE_ENTRIES // size, 1)
    for start in range(0, len(rows), step):
        here, following = rows[start : start + step], rows[start + step : start + step + 1]
        block = info.dense_block(take(batch, here))
        design = block.design.dense().T
        scores = _residuals(block, info.theta).T[..., None] * design[:, None]
        scores = (scores + info.penalty_slope).reshape(-1, size) * block.weight[:, None]
        sums = np.add.reduceat(scores, np.flatnonzero(np.diff(member[here], prepend=-1)))
        sums[0] += unfinished
        goes_on = int(len(following) and member[following[0]] == member[here[-1]])
        sums, unfinished = sums[: len(sums) - goes_on], sums[-1] * goes_on
        products += sums.T @ sums
    n = info.problem.total_weight if reading.has_repeats else len(rows)
    return products * n_groups / (n_groups - 1) * (n - 1) / max(n - info.degrees_of_freedom, 1)


def count_groups(info: Information, groups: Numbers) -> int:
    """That have weight."""
    return len(np.unique(numbered(groups, info.data.n_rows)[info.data.row_weights() > 0]))


def _check_no_group_decides(info: Information, rows: np.ndarray, member: np.ndarray) -> None:
    """Where one group alone determines a weight, its gradient vanishes at the optimum, and so would
    the error. Such a group's block of the hat matrix has an eigenvalue of 1."""
    batch, columns = next(info.data.chunks()), info.problem.free.any(axis=0)

    def pieces(some: np.ndarray) -> Iterator[np.ndarray]:
        """Of the design matrix, (rows, columns)."""
        for part in np.array_split(some, -(-len(some) * len(columns) // PIECE_ENTRIES)):
            yield info.dense_block(take(batch, part)).design.dense()[columns].T

    sizes, axes = np.linalg.eigh(sum(a.T @ a for a in pieces(rows)))
    kept = sizes > DEPENDENT * sizes[-1]
    whitening = axes[:, kept] / np.sqrt(sizes[kept])
    leverage = np.concatenate([((a @ whitening) ** 2).sum(axis=1) for a in pieces(rows)])
    for group in np.flatnonzero(np.bincount(member[rows], leverage) > DECIDES):
        own = whitening.T @ sum(a.T @ a for a in pieces(rows[member[rows] == group])) @ whitening
        shares, directions = np.linalg.eigh(own)
        if shares[-1] > DECIDES:
            parts = abs(whitening @ directions[:, -1])[: info.data.n_features]
            involved = np.flatnonzero(parts > 1e-3 * parts.max())
            raise LoneGroupError(involved.tolist(), info.data.names)
