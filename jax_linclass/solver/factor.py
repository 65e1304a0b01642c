"""Factors of matrices with a unit diagonal that may be singular to within rounding."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jax_linclass.data.tracing import unbatched_on_cpu

Square = Float[Array, "order order"]

PANEL = 100
MAX_PANELS = 8


def jitter(dtype: jnp.dtype) -> float:
    """What is added to the diagonal so that rounding leaves the matrix positive."""
    return 16 * float(jnp.finfo(dtype).eps)


def with_unit_diagonal(values: Square, unit: Array) -> Square:
    """`unit * values * unit`, with whatever makes its diagonal 1 added to that."""
    return jnp.where(jnp.eye(len(unit), dtype=bool), 1, values * unit * unit[:, None])


def inverse_root(matrix: Square) -> tuple[Square, Array]:
    """R with R' R the inverse, and the jitter that it took. Products with R beat solves."""
    by_panels = matrix.dtype == jnp.float32 and len(matrix) > 2 * PANEL
    return _with_least_jitter(_inverse_root_by_panels if by_panels else _inverse_root, matrix)


@unbatched_on_cpu
def solve(matrix: Square, values: Array) -> Array:
    return cho_solve((_with_least_jitter(_cholesky, matrix)[0], True), values)


@unbatched_on_cpu
def eigenvectors(matrix: Square) -> Square:
    """As columns, from the least eigenvalue up."""
    return jnp.linalg.eigh(matrix)[1]


def _with_least_jitter(factorise: Callable, matrix: Square) -> tuple[Square, Array]:
    def attempt(state: tuple) -> tuple:
        added = state[1] * 32
        return factorise(matrix, added), added

    start = jnp.full_like(matrix, jnp.nan), jnp.asarray(jitter(matrix.dtype) / 32, matrix.dtype)
    return jax.lax.while_loop(lambda s: jnp.isnan(s[0][-1, -1]) & (s[1] < 10), attempt, start)


@unbatched_on_cpu
def _cholesky(matrix: Square, added: Array) -> Square:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jax.lax.linalg.cholesky(matrix + added * identity, symmetrize_input=False)


@unbatched_on_cpu
def _inverse_root(matrix: Square, added: Array) -> Square:
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    factor = _cholesky(matrix, added)
    return jax.lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)


def _inverse_root_by_panels(matrix: Square, added: Array) -> Square:
    """Grow R a few rows at a time. It is mostly matrix products: faster, but less exact."""
    order = len(matrix)
    width = -(-order // min(order // PANEL, MAX_PANELS))
    root = _inverse_root(matrix[:width, :width], added)
    for start in range(width, order, width):
        rows = matrix[start : start + width]
        factor_rows = jnp.einsum("pj,ij->pi", rows[:, :start], root)
        corner = rows[:, start : start + width] - jnp.einsum("pi,qi->pq", factor_rows, factor_rows)
        corner = _inverse_root(corner, added)
        new_rows = jnp.concatenate([-(corner @ factor_rows) @ root, corner], axis=1)
        root = jnp.concatenate([jnp.pad(root, ((0, 0), (0, len(rows)))), new_rows])
    return root
