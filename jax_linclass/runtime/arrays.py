"""The few operations that NumPy and JAX spell differently. The rest comes from `namespace`."""

from types import EllipsisType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jax_linclass.core.arrays import HOST_TYPES, namespace
from jax_linclass.runtime.batching import Lanes, with_entries

Index = int | slice | Array | EllipsisType | tuple

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def on_host(values: object) -> bool:
    return isinstance(values, HOST_TYPES)


def eps_of(values: Array) -> float:
    return 2.0**-23 if values.dtype.itemsize == 4 else 2.0**-52


def set_at(values: Array, index: Index, new: ArrayLike, reuse: bool = False) -> Array:
    """With `reuse`, the caller gives `values` up, and NumPy need not copy it."""
    if not on_host(values):
        return values.at[index].set(new)
    if Lanes in map(type, (values, new, *(index if type(index) is tuple else [index]))):
        return with_entries(values, index, new)  # type: ignore[return-value]
    values = values if reuse else values.copy()
    values[index] = new
    return values


def add_at(values: Array, index: Index, change: Array) -> Array:
    """The places must be distinct."""
    return set_at(values, index, values[index] + change)


def appended(values: Array, last: ArrayLike) -> Array:
    """Along the last axis, in the type of `values`."""
    xp = namespace(values)
    return xp.concatenate([values, xp.full((*values.shape[:-1], 1), last, values.dtype)], axis=-1)


def largest_places(values: Float[Array, " n"], count: int) -> Int[Array, " count"]:
    """In ascending order of place."""
    if on_host(values):
        return np.sort(np.argsort(-values, kind="stable")[:count])  # type: ignore[return-value]
    return jnp.sort(jax.lax.top_k(values, count)[1])


def times_transposed(a: Float[Array, "*batch m n"], b: Float[Array, "*batch p n"]) -> Array:
    """a @ b.T. Given the transpose itself, XLA would often make a copy."""
    return a @ b.swapaxes(-1, -2) if on_host(a) else jnp.einsum("...mn,...pn->...mp", a, b)


def matvec(matrices: Float[Array, "g m n"], vectors: Float[Array, "g n"]) -> Float[Array, "g m"]:
    if on_host(vectors):
        return (matrices @ vectors[..., None])[..., 0]
    return jnp.einsum("gij,gj->gi", matrices, vectors)


def vecmat(vectors: Float[Array, "g m"], matrices: Float[Array, "g m n"]) -> Float[Array, "g n"]:
    if on_host(vectors):
        return (vectors[:, None] @ matrices)[:, 0]
    return jnp.einsum("gi,gij->gj", vectors, matrices)


def materialised(values: Array) -> Array:
    """Keeps XLA from fusing the work that makes these values into the work that uses them."""
    return values if on_host(values) else jax.lax.optimization_barrier(values)


def constant(values: Array) -> Array:
    """To derivatives."""
    return values if on_host(values) else jax.lax.stop_gradient(values)
