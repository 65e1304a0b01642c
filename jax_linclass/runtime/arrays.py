"""The few operations that NumPy and JAX spell differently. The rest comes from `namespace`."""

from types import EllipsisType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from jax_linclass.core.arrays import HOST_TYPES, Array, namespace

Index = int | slice | Array | EllipsisType | tuple

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def on_host(values: object) -> bool:
    return isinstance(values, HOST_TYPES)


def eps_of(values: Array) -> float:
    return 2.0**-23 if values.dtype.itemsize == 4 else 2.0**-52


def dot(a: Array, b: Array) -> Array:
    """Over all axes."""
    return np.vdot(a, b) if isinstance(a, np.ndarray) else jnp.vdot(a, b)


def set_at(values: Array, index: Index, new: ArrayLike) -> Array:
    """The caller gives `values` up, so NumPy writes in place."""
    if not on_host(values):
        if (
            isinstance(index, tuple) and index[0] is ... and isinstance(index[1], int)
        ):  # XLA fuses this
            is_place = np.arange(values.shape[-1]) == index[1] % values.shape[-1]
            return jnp.where(is_place, jnp.asarray(new, values.dtype)[..., None], values)
        return values.at[index].set(new)
    values[index] = new
    return values


def diagonal_of(matrix: Float[Array, "*batch m m"]) -> Float[Array, "*batch m"]:
    """A strided slice, which XLA fuses, unlike the gather of `jnp.diagonal`."""
    return matrix.reshape(*matrix.shape[:-2], -1)[..., :: matrix.shape[-1] + 1]


def with_diagonal(matrix: Float[Array, "*batch m m"], diagonal: ArrayLike) -> Array:
    """The caller gives `matrix` up."""
    if not on_host(matrix):
        on_diagonal = jnp.eye(matrix.shape[-1], dtype=bool)
        return jnp.where(on_diagonal, jnp.atleast_1d(diagonal)[..., None], matrix)
    if matrix.ndim == 2:
        matrix.flat[:: len(matrix) + 1] = diagonal
    else:
        np.einsum("...ii->...i", matrix)[...] = diagonal
    return matrix


def appended(values: Array, last: ArrayLike) -> Array:
    """Along the last axis, in the type of `values`."""
    xp = namespace(values)
    return xp.concatenate([values, xp.full((*values.shape[:-1], 1), last, values.dtype)], axis=-1)


def times_transposed(a: Float[Array, "*batch m n"], b: Float[Array, "*batch p n"]) -> Array:
    """a @ b.T. Given the transpose itself, XLA would often make a copy."""
    return a @ b.swapaxes(-1, -2) if on_host(a) else jnp.einsum("...mn,...pn->...mp", a, b)


def materialised(values: Array) -> Array:
    """Keeps XLA from fusing the work that makes these values into the work that uses them."""
    return values if on_host(values) else jax.lax.optimization_barrier(values)


def constant(values: Array) -> Array:
    """To derivatives."""
    return values if on_host(values) else jax.lax.stop_gradient(values)
