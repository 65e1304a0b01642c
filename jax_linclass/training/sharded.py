"""Rows that are shared among devices, in the very batches that one device would use."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, Shaped
from scipy import sparse

from jax_linclass.core.model import Params
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch
from jax_linclass.rows import staging
from jax_linclass.rows.sparse import from_csr, most_pieces, piece_counts
from jax_linclass.runtime import meshes
from jax_linclass.runtime.sizes import round_up
from jax_linclass.runtime.trees import stacked

T = TypeVar("T")


class Shards(NamedTuple):
    """Consecutive rows for each device, padded to one length."""

    x: Float[Array, "devices rows d"]
    y: Shaped[Array, "devices rows *K"]
    weight: Float[Array, "devices rows"]
    bounds: Int[Array, "devices 2"]  # the rows' places in the whole data: start and stop


def share_rows(batch: Batch, dtype: np.dtype, mesh: Mesh, batch_size: int) -> Shards:
    x, y, weight, _ = batch
    n, counts = x.shape[0], meshes.gather(mesh, x.shape[0])
    n_local = meshes.n_local_devices(mesh)
    shape = (n_local, -(-int(counts.max()) // n_local))
    if checks.is_bcoo(x):
        raise ValueError("A traced BCOO matrix cannot be sharded. Pass it outside jit.")
    if sparse.issparse(x):
        parts = staging.split_csr(x, *shape)
        needs = [[piece_counts(part).sum(), most_pieces(part, batch_size)] for part in parts]
        sizes = [round_up(int(s)) for s in meshes.gather(mesh, needs).max(axis=(0, 1))]
        x = stacked(from_csr(part, dtype, *sizes) for part in parts)
    else:
        x = staging.pad(x, shape, dtype)
    bounds = meshes.sum_before(mesh, n) + np.minimum(np.arange(n_local + 1) * shape[1], n)
    shards = Shards(
        x,
        staging.pad(y, shape, dtype, fill=1 / y.shape[1] if y.ndim == 2 else 0),
        staging.pad(np.ones(n) if weight is None else weight, shape, dtype),
        np.c_[bounds[:-1], bounds[1:]].astype(np.int32),
    )
    return meshes.share_out(shards, mesh)


def over_devices(mesh: Mesh, fn: Callable[..., T]) -> Callable[..., T]:
    """`fn` of a batch's rows, for `Shards` as x and the rows' places in the whole data as y."""
    return lambda params, x, y: _over_batch(fn, mesh, x, y, params)


def _over_batch(fn: Callable[..., T], mesh: Mesh, shards: Shards, rows: Array, params: Params) -> T:
    """Each device applies `fn` to those rows of the batch that it holds, and the results add up."""
    mean = len(rows) / mesh.size
    usual = min(int(mean + 5 * mean**0.5) + 1, len(rows))

    def on_device(shards: Shards, rows: Array, params: Params) -> T:
        x, y, weight, (start, stop) = jax.tree.map(lambda a: a[0], shards)
        held = (start <= rows) & (rows < stop)

        def apply(size: int) -> T:
            used = jnp.arange(size) < held.sum()
            local = jnp.where(used, rows[jnp.flatnonzero(held, size=size)] - start, 0)
            weights = weight[local] * used
            return fn(params, x[local], y[local], sample_weight=weights, total_weight=len(rows))

        part = jax.lax.cond(held.sum() <= usual, partial(apply, usual), partial(apply, len(rows)))
        return jax.lax.psum(part, mesh.axis_names)

    whole, split = PartitionSpec(), PartitionSpec(mesh.axis_names)
    return jax.shard_map(
        on_device, mesh=mesh, in_specs=(split, whole, whole), out_specs=whole, check_vma=False
    )(shards, rows, params)
