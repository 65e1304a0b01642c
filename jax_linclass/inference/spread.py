"""The middle of the sandwich: outer products of independent draws' gradients, about their mean."""

import numpy as np

from jax_linclass.core import losses
from jax_linclass.inference.information import Information
from jax_linclass.inputs.batch import Matrix, Numbers, take
from jax_linclass.rows.block import Block
from jax_linclass.rows.weights import Reading
from jax_linclass.runtime import meshes
from jax_linclass.runtime.threads import own_threads
from jax_linclass.solver import gram
from jax_linclass.solver.objective import Theta

PIECE_ENTRIES = 2**22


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
    member = _numbered(groups, data.n_rows)
    rows = np.flatnonzero(weight)[np.argsort(member[weight > 0], kind="stable")]
    if (n_groups := len(np.unique(member[rows]))) < 2:
        raise ValueError("groups must name at least two groups that have weight.")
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


def _numbered(groups: Matrix, n: int) -> np.ndarray:
    groups = np.asarray(groups)
    if groups.shape != (n,):
        raise ValueError(f"x has {n} rows, so groups needs shape ({n},), not {groups.shape}.")
    if groups.dtype == object:
        groups = np.array([repr(group) for group in groups])
        missing = np.isin(groups, ["None", "nan", "<NA>"])
    else:
        missing = groups != groups
    if missing.any():
        raise ValueError(f"groups is missing at row {missing.argmax()}. Give every row a group.")
    return np.unique(groups, return_inverse=True)[1]
