"""Rows on devices, in equal blocks, and how results from the blocks add up.

The solver sees its data only through `Rows.reduce`. Dense or sparse decides how a block
multiplies; resident, sharded or streamed decides how the blocks add up.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, Shaped

from jax_linclass.data.sparse import SparseMatrix

MOST_DENSE_COLUMNS = 64
COMBINE = {"sum": jnp.add, "max": jnp.maximum}
ACROSS_DEVICES = {"sum": jax.lax.psum, "max": jax.lax.pmax}


class Block(NamedTuple):
    """Some rows. Padding has weight zero. A stack of blocks has one more leading axis."""

    x: Any  # (rows, d), an array or a SparseMatrix
    y: Shaped[Array, "rows *K"]
    weight: Float[Array, " rows"]
    offset: Float[Array, "rows k"] | None
    note: Float[Array, " rows"] | None = None  # see `Rows.noting`


# What `fn` is given. A "block" fits in cache, for work that makes copies of x. A "span" of blocks
# is for products alone, which need no copy. The "stack" is all the spans on a device.
Grain = Literal["block", "span", "stack"]


class Rows(Protocol):
    def reduce(self, fn: Callable, *args: Any, op: str = "sum", grain: Grain = "span") -> Any:
        """The sum or maximum of `fn(block, *args)` over all rows."""

    def noting(self, fn: Callable, *args: Any) -> "Rows":
        """The same rows with `fn(block, *args)` as their note, if there is room to keep one."""

    def thinned(self, fn: Callable, *args: Any, size: int) -> "Rows":
        """Only the block `fn(stack, *args, size)` from each device's stack."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Resident:
    """Blocks that stay on one device, or are shared out over a mesh."""

    blocks: Block
    span: int = field(metadata={"static": True})  # in blocks
    mesh: Mesh | None = field(metadata={"static": True})

    def reduce(self, fn: Callable, *args: Any, op: str = "sum", grain: Grain = "span") -> Any:
        return _reduce(self, args, fn, op, grain)

    def noting(self, fn: Callable, *args: Any) -> "Resident":
        return replace(self, blocks=self.blocks._replace(note=_map(self, args, fn)))

    def thinned(self, fn: Callable, *args: Any, size: int) -> "Resident":
        return Resident(_thin(self, args, fn, size), 1, self.mesh)


@partial(jax.jit, static_argnums=(2, 3, 4), inline=True)
def _reduce(rows: Resident, args: tuple, fn: Callable, op: str, grain: Grain) -> Any:
    def on_device(blocks: Block, args: tuple) -> Any:
        if grain != "block" and rows.span > 1:
            blocks = jax.tree.map(
                lambda a: a.reshape(-1, rows.span * a.shape[1], *a.shape[2:]), blocks
            )
        total = fn(blocks, *args) if grain == "stack" else fold(lambda b: fn(b, *args), blocks, op)
        return total if rows.mesh is None else ACROSS_DEVICES[op](total, rows.mesh.axis_names)

    return _on_devices(on_device, rows, args, split_result=False)


@partial(jax.jit, static_argnums=2, inline=True)
def _map(rows: Resident, args: tuple, fn: Callable) -> Array:
    return _on_devices(lambda blocks, args: each(lambda b: fn(b, *args), blocks), rows, args, True)


@partial(jax.jit, static_argnums=(2, 3), inline=True)
def _thin(rows: Resident, args: tuple, fn: Callable, size: int) -> Block:
    def on_device(blocks: Block, args: tuple) -> Block:
        return jax.tree.map(lambda a: a[None], fn(blocks, *args, size))

    return _on_devices(on_device, rows, args, split_result=True)


def _on_devices(fn: Callable, rows: Resident, args: tuple, split_result: bool) -> Any:
    if rows.mesh is not None:
        split, whole = PartitionSpec(rows.mesh.axis_names), PartitionSpec()
        result = split if split_result else whole
        fn = jax.shard_map(
            fn, mesh=rows.mesh, in_specs=(split, whole), out_specs=result, check_vma=False
        )
    return fn(rows.blocks, args)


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


def dense_columns(x: Any, columns: Int[Array, " m"]) -> Float[Array, "rows m"]:
    """Distinct columns of a block, in ascending order."""
    if isinstance(x, SparseMatrix):
        return x.dense_columns(columns)
    return x if len(columns) == x.shape[1] else x[:, columns]


def some_columns(x: Any, columns: Int[Array, " m"]) -> Any:
    """The same, but many columns of a sparse matrix stay sparse."""
    if not len(columns):
        return jnp.zeros((x.shape[0], 0), bool)
    if isinstance(x, SparseMatrix) and len(columns) > MOST_DENSE_COLUMNS:
        return x if len(columns) == x.shape[1] else x.sparse_columns(columns)
    return dense_columns(x, columns)


def dense_rows(stacked_x: Any, rows: Int[Array, " m"]) -> Float[Array, "m d"]:
    """Distinct rows of a stack of blocks. An index past the end gives some finite row."""
    if isinstance(stacked_x, SparseMatrix):  # always a single block
        return jax.tree.map(lambda a: a[0], stacked_x).dense_rows(rows)
    # Fused into what follows, the gather would be made one entry at a time.
    return jax.lax.optimization_barrier(
        stacked_x.reshape(-1, stacked_x.shape[-1]).at[rows].get(mode="clip")
    )
