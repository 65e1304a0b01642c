"""Rows in equal blocks that stay on one device, or are shared out over a mesh."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, Shaped

from jax_linclass.rows.block import Block, Grain
from jax_linclass.rows.sparse import Sparse
from jax_linclass.runtime.arrays import materialised
from jax_linclass.runtime.control import Reduction, each, fold, item

T = TypeVar("T")

ACROSS_DEVICES = {"sum": jax.lax.psum, "max": jax.lax.pmax}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Resident:
    """For use under a trace. Each field of `blocks` has one more leading axis.

    With a `source`, x is left as it came, and the blocks hold only the numbers of their rows.
    """

    blocks: Block
    slab_blocks: int = field(metadata={"static": True})
    mesh: Mesh | None = field(metadata={"static": True})
    source: Shaped[Array, "n d"] | None = None
    shift: Float[Array, " d"] | None = None  # still to be taken from the source

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", grain: Grain = "slab"
    ) -> T:
        def slabs(a: Array) -> Array:
            return a.reshape(-1, self.slab_blocks * a.shape[1], *a.shape[2:])

        def on_device(stack: _Stack, args: tuple) -> T:
            if grain != "block" and self.slab_blocks > 1:
                stack = stack._replace(blocks=jax.tree.map(slabs, stack.blocks))
            total = fn(stack, *args) if grain == "stack" else stack.fold(fn, args, op)
            return total if self.mesh is None else ACROSS_DEVICES[op](total, self.mesh.axis_names)

        return self._on_devices(on_device, args, split_result=False)

    def with_lengths(self, fn: Callable[..., Array], *args: object) -> "Resident":
        lengths = self._on_devices(lambda stack, args: stack.each(lambda b: fn(b, *args)), args)
        return replace(self, blocks=self.blocks._replace(length=lengths))

    def thinned(self, fn: Callable[..., Block], *args: object, size: int) -> "Resident":
        def on_device(stack: _Stack, args: tuple) -> Block:
            return jax.tree.map(lambda a: a[None], fn(stack, *args, size))

        return Resident(self._on_devices(on_device, args), 1, self.mesh)

    def _on_devices(self, fn: Callable[..., T], args: tuple, split_result: bool = True) -> T:
        if self.mesh is not None:
            split: Any = PartitionSpec(self.mesh.axis_names)
            whole: Any = PartitionSpec()
            specs, result = (_Stack(split, split, whole), whole), split if split_result else whole
            fn = jax.shard_map(
                fn, mesh=self.mesh, in_specs=specs, out_specs=result, check_vma=False
            )
        return fn(_Stack(self.blocks, self.source, self.shift), args)


class _Stack(NamedTuple):
    blocks: Block
    source: Array | None
    shift: Array | None

    def fold(self, fn: Callable[..., T], args: tuple, op: Reduction) -> T:
        if self.source is not None and len(self.blocks.weight) == 1:  # which needs no copy of x
            rest = jax.tree.map(lambda a: a[0, : len(self.source)], self.blocks)  # type: ignore
            return fn(self._with(self.source, rest), *args)
        return fold(lambda block: fn(self._filled(block), *args), self.blocks, op)

    def each(self, fn: Callable[[Block], T]) -> T:
        return each(lambda block: fn(self._filled(block)), self.blocks)

    def map(self, fn: Callable[[Block], T]) -> T:
        def joined(a: Array) -> Array:
            return jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)

        return jax.tree.map(joined, self.each(fn))

    def take(self, places: Int[Array, " m"]) -> Block:
        def taken(a: Array) -> Array:
            return a.reshape(-1, *a.shape[2:]).at[places].get(mode="clip")

        x, rest = self.blocks.x, jax.tree.map(taken, self.blocks._replace(x=None))
        if isinstance(x, Sparse):  # always a single block
            return rest._replace(x=item(x, 0).dense_rows(places))
        # Fused into what follows, the gather would be made one entry at a time.
        block = self._filled(rest._replace(x=taken(x)))
        return block._replace(x=materialised(block.x))

    def _filled(self, block: Block) -> Block:
        if self.source is None:
            return block
        return self._with(self.source.at[block.x].get(mode="clip"), block)

    def _with(self, x: Array, block: Block) -> Block:
        x = x.astype(block.weight.dtype)
        return block._replace(x=x if self.shift is None else x - self.shift)
