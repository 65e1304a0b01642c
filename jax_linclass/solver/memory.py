"""L-BFGS: the last few steps correct what the preconditioner has wrong.

This is the compact form of Byrd, Nocedal and Schnabel, which is a few matrix products.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jax_linclass.core.losses import Scalar
from jax_linclass.solver.preconditioner import Preconditioner
from jax_linclass.solver.problem import Theta

LENGTH = 5  # with a good preconditioner, longer memories save no passes


class Memory(NamedTuple):
    """Steps s and the changes y that they made in the gradient, in a ring."""

    steps: Float[Array, "length parameters"]
    changes: Float[Array, "length parameters"]
    # The inverse of the matrix of s_i . y_j for i no later than j; zero for unused pairs.
    inverse: Float[Array, "length length"]
    bends: Float[Array, " length"]  # s_i . y_i
    newest: Int[Array, ""]


def empty_memory(theta: Theta) -> Memory:
    pairs = jnp.zeros((LENGTH, theta.size), theta.dtype)
    square = jnp.zeros((LENGTH, LENGTH), theta.dtype)
    return Memory(pairs, pairs, square, jnp.zeros(LENGTH, theta.dtype), jnp.array(0, jnp.int32))


def forget(memory: Memory, condition: Array | bool) -> Memory:
    return memory._replace(inverse=jnp.where(condition, 0, memory.inverse))


def remember(memory: Memory, step: Theta, change: Theta, moved: Array) -> Memory:
    """A step that was not taken costs the oldest pair, and changes nothing else."""
    slot = (memory.newest + 1) % LENGTH
    steps = jax.lax.dynamic_update_index_in_dim(memory.steps, step.ravel(), slot, 0)
    changes = jax.lax.dynamic_update_index_in_dim(memory.changes, change.ravel(), slot, 0)
    products, here = steps @ change.ravel(), jnp.arange(LENGTH) == slot
    bend = products[slot]
    others = jnp.where(here | here[:, None], 0, memory.inverse)
    column = jnp.where(bend > 0, (here - others @ products) / bend, 0)
    inverse = jnp.where(here, column[:, None], others)
    bends = jnp.where(here, bend, memory.bends)
    return Memory(steps, changes, inverse, bends, jnp.where(moved, slot, memory.newest))


def newton_step(
    memory: Memory, preconditioner: Preconditioner, gradient: Theta
) -> tuple[Theta, Scalar]:
    """The step, and how much the newest pair says that the preconditioner must be stretched."""
    steps, changes, inverse, bends, newest = memory
    alpha = inverse @ (steps @ gradient.ravel())
    rest = gradient - (alpha @ changes).reshape(gradient.shape)
    change = changes[newest].reshape(gradient.shape)
    solved, shrink = (
        preconditioner.solve(rest),
        inverse[newest, newest] * preconditioner.size(change),
    )
    stretch = jnp.where(shrink > 0, 1 / shrink, 1)
    beta = (bends * alpha - stretch * (changes @ solved.ravel())) @ inverse
    return -stretch * solved - (beta @ steps).reshape(gradient.shape), stretch
