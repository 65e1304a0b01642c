"""Meshes: which devices take rows, and what processes must agree on before they start."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_linclass.data.checks import Batch
from jax_linclass.data.explicit import automatic
from jax_linclass.data.tracing import has_tracer


def choose_mesh(mesh: Mesh | None, x: Any) -> Mesh | None:
    """The given devices, or those that x is already spread over, along one axis."""
    if mesh is not None:
        if not isinstance(mesh, Mesh):
            raise ValueError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}.")
        devices = list(mesh.devices.flat)
    elif isinstance(x, jax.Array) and not has_tracer(x) and len(x.sharding.device_set) > 1:
        mesh = getattr(x.sharding, "mesh", None)
        devices = sorted(x.sharding.device_set, key=lambda device: device.id)
    else:
        return None
    if mesh is not None and not jax.sharding.get_abstract_mesh().empty:
        return automatic(mesh)  # a trace inside a mesh allows no other
    return Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), ("rows",))


def spans_processes(mesh: Mesh | None) -> bool:
    return mesh is not None and len(mesh.local_devices) < mesh.size


def n_local_devices(mesh: Mesh | None) -> int:
    return 1 if mesh is None else len(mesh.local_devices)


def platform(mesh: Mesh | None) -> str:
    return jax.default_backend() if mesh is None else mesh.devices.flat[0].platform


def gather(mesh: Mesh | None, value: Any) -> np.ndarray:
    """A small value from each process, along a new leading axis."""
    if not spans_processes(mesh):
        return np.asarray(value)[None]
    from jax.experimental.multihost_utils import process_allgather

    with jax.enable_x64(True):
        return np.asarray(process_allgather(np.asarray(value)))


def first_row(mesh: Mesh | None, n_own: int) -> int:
    """Where this process's rows start, with the processes' rows laid end to end."""
    before = gather(mesh, jax.process_index()) < jax.process_index()
    return int(gather(mesh, n_own)[before].sum())


def own_rows(batch: Batch) -> Batch:
    """This process's rows of any array that is spread over several processes."""
    if getattr(batch.x, "is_fully_addressable", True):
        return batch
    n = batch.x.shape[0]
    spans = sorted({shard.index[0].indices(n)[:2] for shard in batch.x.addressable_shards})

    def local(values: Any) -> Any:
        if values is None:
            return None
        if getattr(values, "is_fully_addressable", True) or values.is_fully_replicated:
            return np.concatenate([np.asarray(values)[start:stop] for start, stop in spans])
        shards = {shard.index[0].indices(n)[:2]: shard.data for shard in values.addressable_shards}
        whole = all(shard.shape[1:] == values.shape[1:] for shard in shards.values())
        if sorted(shards) != spans or not whole or values.is_fully_replicated:
            raise ValueError("Arrays across processes must all be sharded alike, by rows alone.")
        return np.concatenate([shards[span] for span in spans])

    owned = sum(stop - start for start, stop in spans)
    if gather(choose_mesh(None, batch.x), owned).sum() != n:
        raise ValueError("x repeats rows on several processes. Shard it by rows over all of them.")
    return Batch(*map(local, batch))


def share_out(tree: Any, mesh: Mesh | None) -> Any:
    """Put host arrays on the devices, split along their leading axis."""
    if mesh is None:
        return jax.device_put(tree)
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    if not spans_processes(mesh):
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda a: jax.make_array_from_process_local_data(sharding, a), tree)
