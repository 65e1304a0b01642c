"""Factors of matrices with a unit diagonal that may be singular to within rounding."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float
from scipy import linalg

from jax_linclass.core.arrays import namespace
from jax_linclass.runtime.arrays import eps_of, on_host, times_transposed
from jax_linclass.runtime.batching import by_lane
from jax_linclass.runtime.control import while_loop

Square = Float[Array, "order order"]

JITTER_IN_EPS = 16  # what is added to the diagonal so that rounding leaves the matrix positive
JITTER_GROWTH = 32
PANEL = 100
MAX_PANELS = 8


def with_unit_diagonal(values: Square, unit: Float[Array, " order"]) -> Square:
    """`unit * values * unit`, with whatever makes its diagonal 1 added to that."""
    xp = namespace(values)
    return _with_diagonal(values * unit * unit[:, None], xp.ones_like(unit))


def _with_diagonal(matrix: Square, diagonal: Float[Array, " order"]) -> Square:
    """`matrix` is used up."""
    if not isinstance(matrix, np.ndarray):
        return namespace(matrix).where(
            namespace(matrix).eye(len(matrix), dtype=bool), diagonal, matrix
        )
    np.fill_diagonal(matrix, diagonal)  # type: ignore[call-overload, arg-type]
    return matrix


def inverse_root(matrix: Square) -> tuple[Square, Array]:
    """R with R' R the inverse, and the jitter that it took. Products with R beat solves."""
    by_panels = not on_host(matrix) and matrix.dtype == np.float32 and len(matrix) > 2 * PANEL
    return _with_least_jitter(_inverse_root_by_panels if by_panels else _inverse_root, matrix)


def solve(matrix: Square, values: Float[Array, " order"]) -> Float[Array, " order"]:
    return _cho_solve(_with_least_jitter(_cholesky, matrix)[0], values)


def _by_library(on_numpy: Callable, on_jax: Callable[..., Array]) -> Callable[..., Array]:
    """Under vmap, a CPU takes the lanes in turn.

    JAX's batched LAPACK calls wait for XLA's own threads, and deadlock if several run at once.
    """
    single = custom_vmap(on_jax)

    @single.def_vmap
    def over_lanes(size: int, batched: list[bool], *args: Array) -> tuple[Array, bool]:
        lanes = [a if b else jnp.broadcast_to(a, (size, *a.shape)) for a, b in zip(args, batched)]
        in_turn = partial(jax.lax.map, lambda lane: single(*lane))
        at_once = jax.vmap(lambda lane: on_jax(*lane))
        return jax.lax.platform_dependent(lanes, cpu=in_turn, default=at_once), True

    traced_once = jax.jit(single, inline=True)
    return lambda *args: by_lane(on_numpy, *args) if on_host(args[0]) else traced_once(*args)


def _lapack(name: str, matrix: np.ndarray) -> Callable:
    return getattr(linalg.lapack, ("s" if matrix.dtype == np.float32 else "d") + name)


def _numpy_cholesky(matrix: np.ndarray) -> np.ndarray:
    factor, failed = _lapack("potrf", matrix)(matrix.T, overwrite_a=True)
    return factor.T * np.nan if failed else factor.T


def _jax_least_squares(matrix: Array, values: Array) -> Array:
    q, r = jnp.linalg.qr(matrix)
    return jax.scipy.linalg.solve_triangular(r, q.T @ values)


def _numpy_least_squares(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    q, r = np.linalg.qr(matrix)
    return linalg.solve_triangular(r, q.T @ values, check_finite=False)


_lower_factor = _by_library(
    _numpy_cholesky, partial(jax.lax.linalg.cholesky, symmetrize_input=False)
)
_lower_inverse = _by_library(
    lambda lower: _lapack("trtri", lower)(lower.T, overwrite_c=True)[0].T,
    lambda lower: jax.scipy.linalg.solve_triangular(
        lower, jnp.eye(len(lower), dtype=lower.dtype), lower=True
    ),
)
_cho_solve = _by_library(
    lambda lower, values: _lapack("potrs", lower)(lower.T, values)[0],
    lambda lower, values: jax.scipy.linalg.cho_solve((lower, True), values),
)
least_squares = _by_library(_numpy_least_squares, _jax_least_squares)
# As columns, from the least eigenvalue up.
eigenvectors = _by_library(
    lambda matrix: np.linalg.eigh(np.nan_to_num(matrix))[1],
    lambda matrix: jnp.linalg.eigh(matrix)[1],
)


def _with_least_jitter(factorise: Callable, matrix: Square) -> tuple[Square, Array]:
    def attempt(state: tuple[Square, Array]) -> tuple[Square, Array]:
        jitter = state[1] * JITTER_GROWTH
        return factorise(matrix, jitter), jitter

    xp, least = namespace(matrix), JITTER_IN_EPS * eps_of(matrix)
    start = xp.full_like(matrix, np.nan), xp.asarray(least / JITTER_GROWTH, matrix.dtype)
    return while_loop(lambda state: xp.isnan(state[0][-1, -1]) & (state[1] < 10), attempt, start)


def _cholesky(matrix: Square, jitter: Array) -> Square:
    return _lower_factor(_with_diagonal(matrix.copy(), matrix.diagonal() + jitter))


def _inverse_root(matrix: Square, jitter: Array) -> Square:
    return _lower_inverse(_cholesky(matrix, jitter))


def _inverse_root_by_panels(matrix: Square, jitter: Array) -> Square:
    """Grow R a few rows at a time. It is mostly matrix products: faster, but less exact."""
    order = len(matrix)
    width = -(-order // min(order // PANEL, MAX_PANELS))
    root = _inverse_root(matrix[:width, :width], jitter)
    for start in range(width, order, width):
        rows = matrix[start : start + width]
        factor_rows = times_transposed(rows[:, :start], root)
        corner = rows[:, start : start + width] - times_transposed(factor_rows, factor_rows)
        corner = _inverse_root(corner, jitter)
        new_rows = jnp.concatenate([-(corner @ factor_rows) @ root, corner], axis=1)
        root = jnp.concatenate([jnp.pad(root, ((0, 0), (0, len(rows)))), new_rows])
    return root
