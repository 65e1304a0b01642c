"""A block of the Hessian for each class, with nothing between the classes."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jax_linclass.core.arrays import Array
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.arrays import on_host, with_diagonal
from jax_linclass.runtime.linalg import inverse_root
from jax_linclass.runtime.threads import in_threads
from jax_linclass.solver import gram
from jax_linclass.solver.objective import Problem, Theta
from jax_linclass.solver.preconditioners.diagonal import Curvature
from jax_linclass.solver.sampling import THREADED_PRODUCTS, draw

MOST_ENTRIES = 2**25  # over all the classes


class Blocks(NamedTuple):
    inverses: Float[Array, "k m m"]

    def solve(self, v: Theta) -> Theta:
        return (self.inverses @ v[..., None].astype(self.inverses.dtype))[..., 0]


def build_blocks(rows: Rows, problem: Problem, curvature: Curvature, n_rows: int) -> Blocks:
    """Where NumPy can, each class draws `n_rows` of its own: those at which it has curvature."""
    k, m = problem.free.shape
    if (host := rows.host) is None:
        matrices: Matrix = rows.reduce(_block_grams, curvature, copies=True)
    else:
        h, lengths = host.map(curvature), host.lengths
        matrices = np.empty((k, m, m), h.dtype)

    def invert_in_place(c: int) -> None:
        if host is not None:
            places, inflation = draw(h[c] * lengths, n_rows)
            design = host.take(places).design
            matrices[c] = gram.in_pieces(gram.gram, design, h[c, places] * inflation, m)
        matrix = matrices[c] / problem.total_weight
        if problem.ties is not None:
            matrix += problem.ties.T @ problem.ties
        matrix = with_diagonal(matrix, matrix.diagonal() + problem.l2)
        root, _ = inverse_root(matrix, problem.free[c])
        matrices[c] = root.T @ root

    each = in_threads if n_rows * m * m > THREADED_PRODUCTS / 4 else map
    list(each(invert_in_place, range(k)))
    return Blocks(matrices)


def _block_grams(block: Block, curvature: Curvature) -> Float[Array, "k m m"]:
    def product(a: gram.Transposed, h: Matrix) -> Matrix:
        if on_host(h):
            return np.stack([gram.gram(a, line) for line in h])
        return jax.lax.map(lambda line: gram.gram(a, line), h)

    return gram.in_pieces(product, block.design, curvature(block), block.design.n_columns)
