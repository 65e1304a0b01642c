"""Cholesky factors of matrices that may be singular to within rounding, on NumPy or JAX."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import ArrayLike, Float
from scipy.linalg import lapack

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.runtime.arrays import diagonal_of, eps_of, on_host, with_diagonal

Square = Float[Array, "*batch order order"]

JITTER_IN_EPS = 16  # what is added to a unit diagonal so that rounding leaves the matrix positive
JITTER_GROWTH = 32
LARGEST_PANEL = 96  # past this order, halves joined by matrix products are quicker than LAPACK


def inverse_root(
    matrix: Square, moving: ArrayLike = True, jitter: ArrayLike | None = None
) -> tuple[Square, Array]:
    """A lower triangular R with R' R the inverse, among the `moving` entries and zero elsewhere.

    The second result is how much of R is owed to the jitter: near 0, or else about the number of
    directions whose curvature is lost in rounding. `matrix` is used up. If the jitter is too
    little, NumPy raises it, and JAX gives NaN.
    """
    xp, diagonal = namespace(matrix), diagonal_of(matrix)
    moving = moving & (diagonal > 0)
    unit = xp.where(moving, diagonal, np.inf) ** -0.5
    matrix *= unit[..., None, :]
    matrix *= unit[..., None]
    jitter = JITTER_IN_EPS * eps_of(matrix) if jitter is None else jitter
    if not on_host(matrix):
        root = _jax_root(with_diagonal(matrix, 1 + jitter))
    elif matrix.ndim == 2:
        root, jitter = _with_enough_jitter(matrix, jitter)
    else:
        try:
            root = np.linalg.inv(np.linalg.cholesky(with_diagonal(matrix, 1 + jitter)))
        except np.linalg.LinAlgError:
            root, jitter = map(np.array, zip(*(_with_enough_jitter(one, jitter) for one in matrix)))
    flat = root.reshape(*root.shape[:-2], -1)
    lost = jitter * xp.vecdot(flat, flat)
    root *= unit[..., None, :]
    return root, lost


def _with_enough_jitter(matrix: Array, jitter: Array) -> tuple[Array, float]:
    while jitter < 10:
        if (root := _numpy_root(with_diagonal(matrix, 1 + jitter))) is not None:
            return root, jitter
        jitter *= JITTER_GROWTH
    return np.full_like(matrix, np.nan), jitter


def _numpy_root(matrix: Array) -> Array:
    """None unless the matrix is positive. NumPy's products, unlike SciPy's LAPACK, free the
    interpreter for other threads."""
    if len(matrix) <= LARGEST_PANEL:
        factor, failed = lapack_routine("potrf", matrix)(matrix.T)
        return None if failed else lapack_routine("trtri", matrix)(factor, overwrite_c=True)[0].T
    half = len(matrix) // 2
    if (top := _numpy_root(matrix[:half, :half])) is None:
        return None
    below = matrix[half:, :half] @ top.T
    if (corner := _numpy_root(matrix[half:, half:] - below @ below.T)) is None:
        return None
    root = np.zeros_like(matrix)
    root[:half, :half], root[half:, half:] = top, corner
    np.matmul(-corner, below @ top, out=root[half:, :half])
    return root


def lapack_routine(name: str, matrix: Array) -> Callable:
    return getattr(lapack, ("s" if matrix.dtype == np.float32 else "d") + name)


def one_at_a_time(fn: Callable[..., Array]) -> Callable[..., Array]:
    """A factorisation whose batch, under vmap, a CPU takes in turn.

    JAX's batched LAPACK calls wait for XLA's own threads, and deadlock if several run at once.
    """
    single = custom_vmap(fn)

    @single.def_vmap
    def over_batch(size: int, batched: list[bool], *args: Array) -> tuple[Array, bool]:
        full = [a if b else jnp.broadcast_to(a, (size, *a.shape)) for a, b in zip(args, batched)]
        in_turn = partial(jax.lax.map, lambda one: single(*one))
        together = jax.vmap(lambda one: fn(*one))
        return jax.lax.platform_dependent(full, cpu=in_turn, default=together), True

    return jax.jit(single, inline=True)


def _solve_lower(lower: Array, values: Array) -> Array:
    return jax.lax.linalg.triangular_solve(lower, values, left_side=True, lower=True)


@one_at_a_time
def _one_jax_root(matrix: Array) -> Array:
    lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return _solve_lower(lower, jnp.eye(len(matrix), dtype=matrix.dtype))


def _jax_root(matrix: Square) -> Square:
    return _one_jax_root(matrix) if matrix.ndim == 2 else jax.vmap(_jax_root)(matrix)


def solve_lower(lower: Square, values: Square) -> Square:
    if on_host(lower):
        return lapack_routine("trtrs", lower)(lower, values, lower=True)[0]
    return one_at_a_time(_solve_lower)(lower, values)


def eigenvectors(matrix: Square) -> Square:
    """As columns."""
    if on_host(matrix):
        return np.linalg.eigh(np.nan_to_num(matrix))[1]
    return one_at_a_time(lambda matrix: jnp.linalg.eigh(matrix)[1])(matrix)
