"""Rows on devices, in equal blocks, and how results from the blocks add up.

The solver sees its data only through `Rows.reduce`. Dense or sparse decides how a block
multiplies; resident, sharded or streamed decides how the blocks add up.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, Shaped

from jax_linclass.data.sparse import SparseMatrix

COMBINE = {"sum": jnp.add, "max": jnp.maximum}
ACROSS_DEVICES = {"sum": jax.lax.psum, "max": jax.lax.pmax}


class Block(NamedTuple):
    """Some rows. Padding has weight zero. A stack of blocks has one more leading axis."""

    x: Float[Array, "rows d"] | SparseMatrix
    y: Shaped[Array, "rows *K"]
    weight: Float[Array, "rows"]
    offset: Float[Array, "rows k"] | None


class Rows(Protocol):
    def reduce(self, fn: Callable, *args: Any, op: str = "sum", stacked: bool = False) -> Any:
        """The sum or maximum of `fn(block, *args)` over all blocks.

        With `stacked`, `fn` gets all the blocks that are on a device at once.
        """


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Resident:
    """Blocks that stay on one device, or are shared out over a mesh."""

    blocks: Block
    mesh: Mesh | None = field(default=None, metadata={"static": True})

    def reduce(self, fn: Callable, *args: Any, op: str = "sum", stacked: bool = False) -> Any:
        return _reduce(self, args, fn, op, stacked)


@partial(jax.jit, static_argnums=(2, 3, 4), inline=True)
def _reduce(rows: Resident, args: tuple, fn: Callable, op: str, stacked: bool) -> Any:
    def on_device(blocks: Block, args: tuple) -> Any:
        return fn(blocks, *args) if stacked else fold(lambda b: fn(b, *args), blocks, op)

    if rows.mesh is None:
        return on_device(rows.blocks, args)
    axes = rows.mesh.axis_names
    return jax.shard_map(
        lambda blocks, args: ACROSS_DEVICES[op](on_device(blocks, args), axes),
        mesh=rows.mesh,
        in_specs=(PartitionSpec(axes), PartitionSpec()),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(rows.blocks, args)


def fold(fn: Callable, stack: Any, op: str = "sum") -> Any:
    """Combine `fn` over a leading axis, one item at a time, so that each stays in cache."""
    fn = jax.jit(fn, inline=True)  # traced once, for both the shapes and the loop
    if len(jax.tree.leaves(stack)[0]) == 1:
        return fn(jax.tree.map(lambda a: a[0], stack))
    item = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), stack)
    neutral = 0 if op == "sum" else -jnp.inf
    start = jax.tree.map(lambda s: jnp.full(s.shape, neutral, s.dtype), fn.eval_shape(item))
    return jax.lax.scan(
        lambda total, item: (jax.tree.map(COMBINE[op], total, fn(item)), None), start, stack
    )[0]


def each(fn: Callable, stack: Any) -> Any:
    """Stack `fn` over a leading axis, with no loop to compile for a single item."""
    if len(jax.tree.leaves(stack)[0]) == 1:
        return jax.tree.map(lambda a: a[None], fn(jax.tree.map(lambda a: a[0], stack)))
    return jax.lax.map(fn, stack)


def times_rows(w: Float[Array, "k d"], x: Any) -> Float[Array, "k rows"]:
    """w @ x.T. With rows on the last axis, a softmax over few classes vectorises well."""
    if isinstance(x, SparseMatrix):
        return (x @ w.T).T
    return jax.lax.dot_general(w, x, (((1,), (1,)), ((), ())))


def dense_rows(stacked_x: Any, rows: Int[Array, "m"]) -> Float[Array, "m d"]:
    """Distinct rows of a stack of blocks. An index past the end gives some finite row."""
    if isinstance(stacked_x, SparseMatrix):  # always a single block
        return jax.tree.map(lambda a: a[0], stacked_x).dense_rows(rows)
    return stacked_x.reshape(-1, stacked_x.shape[-1]).at[rows].get(mode="clip")
