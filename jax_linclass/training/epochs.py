"""Epochs of shuffled minibatches, as one compiled scan, on one device or on many."""

from functools import partial

import jax
from jax.sharding import Mesh
from jaxtyping import Array, Int, PRNGKeyArray

from jax_linclass.core.step import Metrics, TrainState
from jax_linclass.inputs.batch import Batch
from jax_linclass.training.sharded import Shards, over_devices
from jax_linclass.training.shuffle import shuffle
from jax_linclass.training.step import Method


@partial(jax.jit, static_argnames=("method", "n_rows", "epochs", "batch_size", "mesh"))
def run_epochs(
    key: PRNGKeyArray,
    state: TrainState,
    data: Batch | Shards,
    options: dict,
    method: Method,
    n_rows: int,
    epochs: int,
    batch_size: int,
    mesh: Mesh | None,
) -> tuple[TrainState, Metrics]:
    """The metrics have one entry per epoch.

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

    def epoch(state: TrainState, _: None) -> tuple[TrainState, Metrics]:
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

    return jax.lax.scan(epoch, state, length=epochs)
