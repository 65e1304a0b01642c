"""Meshes: which devices take rows, and what processes must agree on before they start."""

from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from jax_linclass.runtime.explicit import automatic
from jax_linclass.runtime.tracing import has_tracer

T = TypeVar("T")


def choose_mesh(mesh: Mesh | None, x: object) -> Mesh | None:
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


def gather(mesh: Mesh | None, value: ArrayLike) -> np.ndarray:
    """A small value from each process, along a new leading axis."""
    if not spans_processes(mesh):
        return np.asarray(value)[None]
    from jax.experimental.multihost_utils import process_allgather

    # As bytes, since JAX would narrow 64 bits, and a TPU has no float64.
    own = np.asarray(value)
    parts = np.ascontiguousarray(process_allgather(own.reshape(-1).copy().view(np.uint8)))
    return parts.view(own.dtype).reshape(len(parts), *own.shape)


def sum_before(mesh: Mesh | None, own: int) -> int:
    """The total of the processes before this one, such as the row at which its own start."""
    if not spans_processes(mesh):
        return 0
    return int(gather(mesh, own)[gather(mesh, jax.process_index()) < jax.process_index()].sum())


def share_out(tree: T, mesh: Mesh | None) -> T:
    """Put host arrays on the devices, split along their leading axis."""
    if mesh is None:
        return jax.device_put(tree)
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    if not spans_processes(mesh):
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda a: jax.make_array_from_process_local_data(sharding, a), tree)
