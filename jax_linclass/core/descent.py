"""Gradient descent: one step, and epochs of shuffled minibatches."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jax_linclass.core.gradients import check_grad, grad, loss
from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params
from jax_linclass.core.shuffle import shuffle

STATIC = ("optimizer", "verify", "grad_fn", "precision", "kind")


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
    return TrainState(params, optimizer.init(params), jnp.zeros((), jnp.int32))  # type: ignore


def widened(params: Params) -> Params:
    """Half precision can hold parameters, but cannot add up a gradient."""
    return jax.tree.map(lambda p: p.astype(jnp.promote_types(p.dtype, jnp.float32)), params)


def update(
    state: TrainState,
    objective: Callable[[Params], Scalar],
    gradient: Params,
    optimizer: optax.GradientTransformation,
) -> tuple[TrainState, Scalar, Params]:
    """Move the parameters. With `optax.sgd(rate)` this is w <- w - rate * gradient."""
    value = objective(state.params)
    gradient = jax.tree.map(lambda g, p: g.astype(p.dtype), gradient, state.params)
    # Most optimisers ignore the keywords; line searches and Polyak steps need them.
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        gradient, state.opt_state, state.params, value=value, grad=gradient, value_fn=objective
    )
    params = optax.apply_updates(state.params, updates)
    return TrainState(params, opt_state, state.step + 1), value, updates


@partial(jax.jit, static_argnames=STATIC)
def train_step(
    state: TrainState,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    optimizer: optax.GradientTransformation,
    verify: bool = True,
    grad_fn: Callable[..., Params] = grad,
    precision: str = "highest",
    **options: Any,
) -> tuple[TrainState, Metrics]:
    """One step along the hand-derived gradient. `options` go to `loss` and to `grad_fn`."""
    params = widened(state.params)
    with jax.default_matmul_precision(precision):
        gradient = Params(*grad_fn(params, x, y, **options))
        moved, value, _ = update(state, partial(loss, x=x, y=y, **options), gradient, optimizer)
    error = check_grad(params, x, y, grad_fn, **options) if verify else jnp.nan
    return moved, Metrics(value, jnp.asarray(error, value.dtype))


# step(state, row indices, verify=...) -> (state, metrics)
Step = Callable[..., tuple[TrainState, Metrics]]


def epoch(
    key: PRNGKeyArray, state: TrainState, step: Step, n_rows: int, batch_size: int, verify: bool
) -> tuple[TrainState, Metrics]:
    """Use every row once. The first batch is verified, and the last may be short."""
    # The order depends on the step count, so a continued run equals an unbroken one.
    order = shuffle(jax.random.fold_in(key, state.step), n_rows)
    first, rest = order[:batch_size], order[batch_size:]
    n_full = len(rest) // batch_size * batch_size

    state, checked = step(state, first, verify=verify)
    total = checked.loss * len(first)
    for batches in (rest[:n_full].reshape(-1, batch_size), rest[None, n_full:]):
        if batches.size:
            state, metrics = jax.lax.scan(partial(step, verify=False), state, batches)
            total += metrics.loss.sum() * batches.shape[1]
    return state, Metrics(total / n_rows, checked.grad_error)


@partial(jax.jit, static_argnames=(*STATIC, "epochs", "batch_size"))
def train(
    key: PRNGKeyArray,
    state: TrainState,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    epochs: int,
    batch_size: int,
    verify: bool = True,
    sample_weight: Float[Array, " n"] | None = None,
    **options: Any,
) -> tuple[TrainState, Metrics]:
    """A scan over epochs of `train_step`. The metrics have one entry per epoch.

    `sample_weight` must average 1: a batch is divided by its length, not by its own weight, or
    heavy rows would count for too little.
    """

    def step(state: TrainState, rows: Int[Array, " batch"], verify: bool) -> tuple:
        weights = {}
        if sample_weight is not None:
            weights = {"sample_weight": sample_weight[rows], "total_weight": len(rows)}
        return train_step(state, x[rows], y[rows], verify=verify, **weights, **options)

    def one_epoch(state: TrainState, _: None) -> tuple[TrainState, Metrics]:
        return epoch(key, state, step, len(y), batch_size, verify)

    return jax.lax.scan(one_epoch, state, length=epochs)
