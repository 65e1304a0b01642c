"""Epochs of shuffled minibatches, as one compiled scan, on one device or on many."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jax_linclass.core.step import Metrics, TrainState
from jax_linclass.inputs.batch import Batch
from jax_linclass.runtime.trees import when
from jax_linclass.training.sharded import Shards, over_devices
from jax_linclass.training.shuffle import shuffle
from jax_linclass.training.step import Method
from jax_linclass.training.watching import Best, Seen, Watch, after_epoch


class Epochs(NamedTuple):
    """One entry per epoch in every array."""

    loss: Float[Array, " epochs"]
    grad_error: Float[Array, " epochs"]
    step: Int[Array, " epochs"]
    seen: Seen | None
    ran: Bool[Array, " epochs"]  # false once the run has stopped early


@partial(jax.jit, static_argnames=("method", "n_rows", "epochs", "batch_size", "mesh"))
def run_epochs(
    key: PRNGKeyArray,
    state: TrainState,
    data: Batch | Shards,
    watch: Watch | None,
    options: dict,
    method: Method,
    n_rows: int,
    epochs: int,
    batch_size: int,
    mesh: Mesh | None,
) -> tuple[TrainState, Epochs]:
    """Returns the last state or, if the watch has a patience, the best.

    The weights must average 1: a batch is divided by its length, not by its own weight, or heavy
    rows would count for too little.
    """

    def step(
        method: Method, state: TrainState, rows: Int[Array, " batch"]
    ) -> tuple[TrainState, Metrics]:
        if isinstance(data, Shards):
            assert mesh is not None
            shares = {name: penalty / mesh.size for name, penalty in options.items()}
            return method.step(state, data, rows, shares, partial(over_devices, mesh))
        x, y, weight, _ = data
        weights = (
            {} if weight is None else {"sample_weight": weight[rows], "total_weight": len(rows)}
        )
        return method.step(state, x[rows], y[rows], options | weights)

    def epoch(state: TrainState) -> tuple[TrainState, Metrics]:
        """Use every row once. The first batch is verified, and the last may be short."""
        # The order depends on the step count, so a continued run equals an unbroken one.
        order = shuffle(jax.random.fold_in(key, state.step), n_rows)
        first, rest = order[:batch_size], order[batch_size:]
        n_full, unverified = len(rest) // batch_size * batch_size, method._replace(verify=False)
        state, checked = step(method, state, first)
        total = checked.loss * len(first)
        for batches in (rest[:n_full].reshape(-1, batch_size), rest[None, n_full:]):
            if batches.size:
                state, metrics = jax.lax.scan(partial(step, unverified), state, batches)
                total += metrics.loss.sum() * batches.shape[1]
        return state, Metrics(total / n_rows, checked.grad_error)

    def watched(state: TrainState, best: Best | None) -> tuple[tuple, Epochs]:
        state, metrics = epoch(state)
        best, seen = (None, None) if watch is None else after_epoch(watch, state, best)
        return (state, best), Epochs(*metrics, state.step, seen, jnp.asarray(True))

    if watch is None or watch.patience is None:
        (state, _), history = jax.lax.scan(lambda c, _: watched(*c), (state, None), length=epochs)
        return state, history
    start, watched = (state, watch.first_best(state)), jax.jit(watched, inline=True)
    blank = jax.tree.map(_blank, watched.eval_shape(*start)[1])

    def unless_stopped(carry: tuple, _: None) -> tuple[tuple, Epochs]:
        stopped = carry, blank._replace(step=carry[0].step)
        return when(jnp.asarray(watch.goes_on(carry[1])), partial(watched, *carry), stopped)

    (_, best), history = jax.lax.scan(unless_stopped, start, length=epochs)
    return best.state, history


def _blank(like: jax.ShapeDtypeStruct) -> Array:
    return jnp.full(
        like.shape, jnp.nan if jnp.issubdtype(like.dtype, jnp.inexact) else 0, like.dtype
    )
