"""A preconditioner for thousands of sparse columns in use: each class's block of their Hessian.

Near the optimum, rare words that share their few documents are all but dependent. A diagonal is
blind to that, and conjugate gradients then take hundreds of products for each step.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Block
from jax_linclass.rows.picked import Picked
from jax_linclass.solver.lasso.working_set import Subproblem
from jax_linclass.solver.objective import Mask, Probabilities, Theta, row_curvature

JITTER = 1e-4  # of the diagonal, for columns that depend on each other
FAINT = 0.3  # of a class's mean curvature; a row with less counts only on the diagonal


def class_blocks(subproblem: Subproblem, diagonal: Theta) -> Callable[[Mask, Theta], Theta]:
    """For picked rows. Given the weights that are on, it multiplies by their blocks' inverses."""
    rows, problem, at, working, *_ = subproblem
    matrix, blocks = rows.reduce(_block_gram, at).tocsr() / problem.total_weight, []
    for c, used in enumerate(working.used):
        own = c * len(used) + np.flatnonzero(used)
        block = matrix[own][:, own].toarray()
        least = np.maximum(diagonal.flat[own], np.finfo(block.dtype).tiny)
        np.fill_diagonal(block, np.maximum(block.diagonal(), least) * (1 + JITTER))
        blocks.append(block)

    # Cutting a weight out of an inverse would leave the huge entries of those that depend on it.
    # So a block is factorised again whenever its weights change.
    @lru_cache(2 * len(blocks))
    def factor(c: int, face: bytes) -> tuple | None:
        on = np.flatnonzero(np.frombuffer(face, bool))
        try:
            return cho_factor(blocks[c].take(on, 0).take(on, 1).T, True, True, check_finite=False)
        except np.linalg.LinAlgError:
            return None

    def solve(on: Mask, v: Theta) -> Theta:
        solved = np.zeros_like(v)
        for c in np.flatnonzero(on.any(axis=1)):
            face, line = on[c, working.used[c]], v[c, on[c]]
            if (lower := factor(c, face.tobytes())) is None:
                solved[c, on[c]] = line / blocks[c].diagonal()[face]
            else:
                solved[c, on[c]] = cho_solve(lower, line, check_finite=False)
        return solved

    return solve


def _block_gram(block: Block, at: Probabilities) -> Matrix:
    design: Picked = block.design  # type: ignore[assignment]
    h = row_curvature(at, block)
    return design.grams(h * (h > FAINT * h.mean(axis=1, keepdims=True)))
