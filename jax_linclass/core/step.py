"""Gradient descent: one step, from a state to the next."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Shaped

from jax_linclass.core.gradients import grad, loss, relative_error, term_sizes
from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params


class TrainState(NamedTuple):
    """All that descent carries on: the parameters, the optimiser's state and the step count ()."""

    params: Params
    opt_state: optax.OptState
    step: Int[Array, ""]


class Metrics(NamedTuple):
    """The loss () before a step, and the gradient's error () against `jax.grad`, or NaN."""

    loss: Scalar
    grad_error: Scalar


def init_state(params: Params, optimizer: optax.GradientTransformation) -> TrainState:
    """The state before the first step."""
    return TrainState(params, optimizer.init(params), jnp.zeros((), jnp.int32))


def train_step(
    state: TrainState,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    optimizer: optax.GradientTransformation,
    verify: bool = True,
    grad_fn: Callable[..., Params] = grad,
    loss_fn: Callable[..., Scalar] = loss,
    size_fn: Callable[..., Params] = term_sizes,
) -> tuple[TrainState, Metrics]:
    """One step along `grad_fn`. With `optax.sgd(rate)`, w <- w - rate * gradient.

    If it is to `verify`, it also reports that gradient's error against `jax.grad` of `loss_fn`,
    relative to the sizes that `size_fn` gives.
    """
    params, objective = widened(state.params), partial(loss_fn, x=x, y=y)
    value, gradient = objective(params), grad_fn(params, x, y)
    error = jnp.full_like(value, jnp.nan)
    if verify:
        error = relative_error(gradient, jax.grad(objective)(params), size_fn(params, x, y))

    gradient = jax.tree.map(lambda g, p: g.astype(p.dtype), gradient, state.params)
    # Most optimisers ignore the keywords; line searches and Polyak steps need them.
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        gradient, state.opt_state, state.params, value=value, grad=gradient, value_fn=objective
    )
    moved = TrainState(optax.apply_updates(state.params, updates), opt_state, state.step + 1)
    return moved, Metrics(value, error)


def widened(params: Params) -> Params:
    """Half precision can hold parameters, but cannot add up a gradient."""
    return jax.tree.map(lambda p: p.astype(jnp.promote_types(p.dtype, jnp.float32)), params)
