"""L-BFGS: the last few steps correct what the preconditioner has wrong."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jax_linclass.core.losses import Scalar
from jax_linclass.solver.problem import Theta, dot

LENGTH = 5  # with a good preconditioner, longer memories save no passes


class Memory(NamedTuple):
    """Steps and the changes in the gradient that they made, newest first; zeros where unused."""

    steps: Float[Array, "length k d+1"]
    changes: Float[Array, "length k d+1"]


def empty_memory(theta: Theta) -> Memory:
    return Memory(*[jnp.zeros((LENGTH, *theta.shape), theta.dtype)] * 2)


def remember(memory: Memory, step: Theta, change: Theta) -> Memory:
    return Memory(*(jnp.concatenate([a[None], b[:-1]]) for a, b in zip((step, change), memory)))


def newton_step(memory: Memory, solve: Callable, gradient: Theta) -> tuple[Theta, Scalar]:
    """The two-loop recursion: the step, and the factor by which `solve` was stretched."""

    def backward(q: Theta, pair: Memory) -> tuple:
        step, change = pair
        bend = dot(step, change)
        rho = jnp.where(bend > 0, 1 / bend, 0)
        alpha = rho * dot(step, q)
        return q - alpha * change, (rho, alpha)

    def forward(r: Theta, item: tuple) -> tuple:
        (step, change), rho, alpha = item
        return r + (alpha - rho * dot(change, r)) * step, None

    q, (rho, alpha) = jax.lax.scan(backward, -gradient, memory)
    r, solved_change = jax.vmap(solve)(jnp.stack([q, memory.changes[0]]))
    shrink = rho[0] * dot(memory.changes[0], solved_change)
    stretch = jnp.where(shrink > 0, 1 / shrink, 1)
    return jax.lax.scan(forward, stretch * r, (memory, rho, alpha), reverse=True)[0], stretch
