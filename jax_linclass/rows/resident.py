"""Rows in equal blocks that stay on one device, or are shared out over a mesh."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int

from jax_linclass.rows.block import Block, Grain
from jax_linclass.rows.sparse import Sparse
from jax_linclass.runtime.arrays import materialised
from jax_linclass.runtime.control import Reduction, each, fold, item

T = TypeVar("T")

ACROSS_DEVICES = {"sum": jax.lax.psum, "max": jax.lax.pmax}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Resident:
    """For use under a trace. Each field of `blocks` has one more leading axis."""

    blocks: Block
    slab_blocks: int = field(metadata={"static": True})
    mesh: Mesh | None = field(metadata={"static": True})

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", grain: Grain = "slab"
    ) -> T:
        def slabs(a: Array) -> Array:
            return a.reshape(-1, self.slab_blocks * a.shape[1], *a.shape[2:])

        def on_device(blocks: Block, args: tuple) -> T:
            if grain != "block" and self.slab_blocks > 1:
                blocks = jax.tree.map(slabs, blocks)
            if grain == "stack":
                total = fn(_Stack(blocks), *args)
            else:
                total = fold(lambda block: fn(block, *args), blocks, op)
            return total if self.mesh is None else ACROSS_DEVICES[op](total, self.mesh.axis_names)

        return self._on_devices(on_device, args, split_result=False)

    def with_lengths(self, fn: Callable[..., Array], *args: object) -> "Resident":
        lengths = self._on_devices(lambda blocks, args: each(lambda b: fn(b, *args), blocks), args)
        return replace(self, blocks=self.blocks._replace(length=lengths))

    def thinned(self, fn: Callable[..., Block], *args: object, size: int) -> "Resident":
        def on_device(blocks: Block, args: tuple) -> Block:
            return jax.tree.map(lambda a: a[None], fn(_Stack(blocks), *args, size))

        return Resident(self._on_devices(on_device, args), 1, self.mesh)

    def _on_devices(self, fn: Callable[..., T], args: tuple, split_result: bool = True) -> T:
        if self.mesh is not None:
            split, whole = PartitionSpec(self.mesh.axis_names), PartitionSpec()
            result = split if split_result else whole
            fn = jax.shard_map(
                fn, mesh=self.mesh, in_specs=(split, whole), out_specs=result, check_vma=False
            )
        return fn(self.blocks, args)


class _Stack(NamedTuple):
    blocks: Block

    def map(self, fn: Callable[[Block], T]) -> T:
        def joined(a: Array) -> Array:
            return jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)

        return jax.tree.map(joined, each(fn, self.blocks))

    def take(self, places: Int[Array, " m"]) -> Block:
        def taken(a: Array) -> Array:
            return a.reshape(-1, *a.shape[2:]).at[places].get(mode="clip")

        x, rest = self.blocks.x, jax.tree.map(taken, self.blocks._replace(x=None))
        if isinstance(x, Sparse):  # always a single block
            return rest._replace(x=item(x, 0).dense_rows(places))
        # Fused into what follows, the gather would be made one entry at a time.
        return rest._replace(x=materialised(taken(x)))
