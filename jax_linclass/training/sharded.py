"""Epochs over rows that are shared among devices, in the very batches that one device would use."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped
from scipy import sparse

from jax_linclass.core import descent, gradients
from jax_linclass.core.descent import Metrics, TrainState
from jax_linclass.core.model import Params
from jax_linclass.data import checks, devices, staging
from jax_linclass.data.checks import Batch
from jax_linclass.data.rows import ACROSS_DEVICES
from jax_linclass.data.sizes import round_up
from jax_linclass.data.sparse import from_csr, most_pieces, piece_counts


class Shards(NamedTuple):
    """Consecutive rows for each device, padded to one length."""

    x: Float[Array, "devices rows d"]
    y: Shaped[Array, "devices rows *K"]
    weight: Float[Array, "devices rows"]
    span: Int[Array, "devices 2"]  # the rows' places in the whole data: start and stop


def share_rows(batch: Batch, dtype: np.dtype, mesh: Mesh, batch_size: int) -> Shards:
    x, y, weight, _ = batch
    n, counts = x.shape[0], devices.gather(mesh, x.shape[0])
    n_local = devices.n_local_devices(mesh)
    shape = (n_local, -(-int(counts.max()) // n_local))
    if checks.is_bcoo(x):
        raise ValueError("A traced BCOO matrix cannot be sharded. Pass it outside jit.")
    if sparse.issparse(x):
        parts = staging.split_csr(x, *shape)
        needs = [[piece_counts(part).sum(), most_pieces(part, batch_size)] for part in parts]
        sizes = [round_up(int(s)) for s in devices.gather(mesh, needs).max(axis=(0, 1))]
        x = jax.tree.map(lambda *a: np.stack(a), *(from_csr(part, dtype, *sizes) for part in parts))
    else:
        x = staging.pad(x, shape, dtype)
    bounds = devices.first_row(mesh, n) + np.minimum(np.arange(n_local + 1) * shape[1], n)
    shards = Shards(
        x,
        staging.pad(y, shape, dtype, fill=1 / y.shape[1] if y.ndim == 2 else 0),
        staging.pad(np.ones(n) if weight is None else weight, shape, dtype),
        np.c_[bounds[:-1], bounds[1:]].astype(np.int32),  # type: ignore[arg-type]
    )
    return devices.share_out(shards, mesh)


@partial(jax.jit, static_argnames=(*descent.STATIC, "epochs", "batch_size", "n_rows", "mesh"))
def train(
    key: PRNGKeyArray,
    state: TrainState,
    shards: Shards,
    n_rows: int,
    mesh: Mesh,
    epochs: int,
    batch_size: int,
    optimizer: optax.GradientTransformation,
    verify: bool,
    grad_fn: Callable[..., Params],
    precision: str,
    **options: Any,
) -> tuple[TrainState, Metrics]:
    if "l2" in options:
        options["l2"] /= mesh.size  # each device adds its share of the penalty

    def step(state: TrainState, rows: Int[Array, " batch"], verify: bool) -> tuple:
        def over(fn: Callable, op: str = "sum") -> Callable:
            return partial(_over_batch, partial(fn, **options), op, mesh, shards, rows)

        params = descent.widened(state.params)
        with jax.default_matmul_precision(precision):
            gradient = Params(*over(grad_fn)(params))
            moved, value, _ = descent.update(state, over(gradients.loss), gradient, optimizer)
        check = over(partial(gradients.check_grad, grad_fn=grad_fn), "max")
        return moved, Metrics(value, check(params) if verify else value * jnp.nan)

    def one_epoch(state: TrainState, _: None) -> tuple[TrainState, Metrics]:
        return descent.epoch(key, state, step, n_rows, batch_size, verify)

    return jax.lax.scan(one_epoch, state, length=epochs)


def _over_batch(
    fn: Callable, op: str, mesh: Mesh, shards: Shards, rows: Array, params: Params
) -> Any:
    """Each device applies `fn` to those rows of the batch that it holds."""
    mean = len(rows) / mesh.size
    usual = min(int(mean + 5 * mean**0.5) + 1, len(rows))

    def on_device(shards: Shards, rows: Array, params: Params) -> Any:
        x, y, weight, (start, stop) = jax.tree.map(lambda a: a[0], shards)
        held = (start <= rows) & (rows < stop)

        def apply(size: int) -> Any:
            used = jnp.arange(size) < held.sum()
            local = jnp.where(used, rows[jnp.flatnonzero(held, size=size)] - start, 0)
            weights = weight[local] * used
            return fn(params, x[local], y[local], sample_weight=weights, total_weight=len(rows))

        part = jax.lax.cond(held.sum() <= usual, partial(apply, usual), partial(apply, len(rows)))
        return ACROSS_DEVICES[op](part, mesh.axis_names)

    whole, split = PartitionSpec(), PartitionSpec(mesh.axis_names)
    return jax.shard_map(
        on_device, mesh=mesh, in_specs=(split, whole, whole), out_specs=whole, check_vma=False
    )(shards, rows, params)
