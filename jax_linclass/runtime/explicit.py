"""Arrays from `jax.make_mesh`, and calls inside `jax.set_mesh`.

Their axes are explicit: each product over sharded rows would have to state its result's sharding.
So the work is done on the same devices with automatic axes, and no data moves.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from jax_linclass.runtime.tracing import is_traced

P = ParamSpec("P")
T = TypeVar("T")


def on_any_mesh(fn: Callable[P, T]) -> Callable[P, T]:
    @wraps(fn)
    def wrapped(*args: P.args, **keywords: P.kwargs) -> T:
        # A list may hold a million numbers, and is never sharded.
        leaves, structure = jax.tree.flatten(
            (args, keywords), lambda a: isinstance(a, list | Iterator)
        )
        explicit = [leaf for leaf in leaves if _is_explicit(leaf)]
        mesh = (
            jax.typeof(explicit[0]).sharding.mesh if explicit else jax.sharding.get_abstract_mesh()
        )
        if mesh.empty or mesh.manual_axes:
            return fn(*args, **keywords)

        def call(convert: Callable) -> T:
            args, keywords = jax.tree.unflatten(
                structure, [convert(a) if _is_explicit(a) else a for a in leaves]
            )
            return fn(*args, **keywords)

        if is_traced(leaves):
            return _traced(call, mesh)
        with jax.set_mesh(None):
            result = call(lambda a: _moved(a, automatic(a.sharding.mesh)))
            return _map_arrays(lambda a: _back(a, explicit[0]), result) if explicit else result

    return wrapped


def automatic(mesh: Mesh) -> Mesh:
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def _is_explicit(value: Any) -> bool:
    return isinstance(value, jax.Array) and bool(jax.typeof(value).sharding.mesh.explicit_axes)


def _map_arrays(fn: Callable, tree: T) -> T:
    return jax.tree.map(lambda a: fn(a) if isinstance(a, jax.Array) else a, tree)


def _moved(values: jax.Array, mesh: Mesh) -> jax.Array:
    return jax.device_put(values, NamedSharding(mesh, values.sharding.spec))  # type: ignore[attr-defined]


def _back(values: jax.Array, like: Any) -> jax.Array:
    mesh = like.sharding.mesh
    if getattr(values.sharding, "mesh", None) == automatic(mesh):
        return _moved(values, mesh)
    return jax.device_put(values, NamedSharding(mesh, PartitionSpec()))


def _traced(call: Callable[[Callable], T], mesh: AbstractMesh) -> T:
    def on(mesh: AbstractMesh) -> Callable:
        return lambda a: jax.sharding.reshard(a, NamedSharding(mesh, PartitionSpec()))

    loose = mesh.update_axis_types(dict.fromkeys(mesh.axis_names, AxisType.Auto))
    with jax.sharding.use_abstract_mesh(loose):
        result = call(on(loose))
    with jax.sharding.use_abstract_mesh(mesh):
        return _map_arrays(on(mesh), result) if mesh.explicit_axes else result
