"""Rows in equal blocks that stay on one device, or are shared out over a mesh."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Float, Shaped

from jax_linclass.core.arrays import Array
from jax_linclass.inputs.batch import Batch
from jax_linclass.rows.block import Block
from jax_linclass.rows.design import Explicit, Implicit
from jax_linclass.rows.sparse import Sparse
from jax_linclass.runtime.trees import Reduction, fold

T = TypeVar("T")

ACROSS_DEVICES = {"sum": jax.lax.psum, "max": jax.lax.pmax}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Resident:
    """For use under a trace. Each field of `blocks` has a leading axis of blocks.

    With a `source`, x is left as it came, and the blocks hold only the numbers of their rows.
    """

    blocks: Batch
    unit: Float[Array, " d"]
    slab_blocks: int = field(metadata={"static": True})  # that are taken together for products
    mesh: Mesh | None = field(metadata={"static": True})
    source: Shaped[Array, "n d"] | None = None
    shift: Float[Array, " d"] | None = None  # still to be taken from the source

    @property
    def host(self) -> None:
        return None

    def scaled(self, unit: Array) -> "Resident":
        """With each column times its unit. Dense x is written out, which compiles sooner."""
        if isinstance(self.blocks.x, Sparse):
            return replace(self, unit=unit)
        designs = Explicit(jax.vmap(lambda x: Implicit(x, unit).dense())(self.blocks.x))
        return replace(self, blocks=self.blocks._replace(x=designs), unit=unit, slab_blocks=1)

    def as_one_block(self) -> Block:
        """For a few rows that have been written out."""
        (a,), *rest = self.blocks
        rest = jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), rest)
        return self._block(Batch(Explicit(jnp.moveaxis(a, 0, 1).reshape(a.shape[1], -1)), *rest))

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", copies: bool = False
    ) -> T:
        def slabs(a: Array) -> Array:
            return a.reshape(-1, self.slab_blocks * a.shape[1], *a.shape[2:])

        def on_device(rows: Resident, args: tuple) -> T:
            blocks, source = rows.blocks, rows.source
            if self.slab_blocks > 1 and not (copies or rows._converts):
                blocks = jax.tree.map(slabs, blocks)
            if source is not None and len(blocks.y) == 1:  # which needs no copy of x
                whole = jax.tree.map(lambda a: a[0, : len(source)], blocks)
                result = fn(rows._block(whole, source), *args)
            else:
                result = fold(lambda batch: fn(rows._block(batch), *args), blocks, op)
            return result if self.mesh is None else ACROSS_DEVICES[op](result, self.mesh.axis_names)

        if self.mesh is None:
            return on_device(self, args)
        split: Any = PartitionSpec(self.mesh.axis_names)
        whole: Any = PartitionSpec()
        specs = replace(self, blocks=split, unit=whole, source=split, shift=whole), whole
        return jax.shard_map(
            on_device, mesh=self.mesh, in_specs=specs, out_specs=whole, check_vma=False
        )(self, args)

    @property
    def _converts(self) -> bool:
        """Whether x is shifted or widened as it is read, which may copy each block."""
        widens = self.source is not None and self.source.dtype != self.unit.dtype
        return widens or self.shift is not None

    def _block(self, batch: Batch, source_rows: Array | None = None) -> Block:
        x, y, weight, offset = batch
        if self.source is not None:
            x = self.source.at[x].get(mode="clip") if source_rows is None else source_rows
            x = x.astype(weight.dtype) - (0 if self.shift is None else self.shift)
        return Block(x if isinstance(x, Explicit) else Implicit(x, self.unit), y, weight.T, offset)
