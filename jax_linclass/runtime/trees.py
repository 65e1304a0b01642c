"""Choosing among, stacking and adding up trees of arrays."""

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Bool

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.runtime.arrays import on_host
from jax_linclass.runtime.tracing import has_tracer

T = TypeVar("T")
U = TypeVar("U")
Flag = Bool[Array, ""]
Reduction = Literal["sum", "max"]


def choose(condition: Flag, yes: T, no: T) -> T:
    return jax.tree.map(partial(jnp.where, condition), yes, no)


def while_loop(keep_going: Callable[[T], Flag], body: Callable[[T], T], state: T) -> T:
    """For the inner loops of linear algebra, which serve both NumPy and a trace."""
    if not on_host(going := keep_going(state)):
        return jax.lax.while_loop(keep_going, body, state)
    while going:
        going = keep_going(state := body(state))
    return state


def when(condition: Flag, compute: Callable[[], T], otherwise: T) -> T:
    """A value that is computed only if it is needed: under vmap, by some member of the batch."""
    needed = _anywhere_in_batch(jnp.asarray(condition))
    return jax.lax.cond(needed, lambda: choose(condition, compute(), otherwise), lambda: otherwise)


@custom_vmap
def _anywhere_in_batch(condition: Flag) -> Flag:
    return condition


@_anywhere_in_batch.def_vmap
def _over_batch(size: int, batched: list[bool], condition: Array) -> tuple[Flag, bool]:
    return _anywhere_in_batch(condition.any()), False


def combine(first: T, second: T, op: Reduction = "sum") -> T:
    if op == "sum":
        return jax.tree.map(operator.add, first, second)
    return jax.tree.map(lambda a, b: namespace(a).maximum(a, b), first, second)


def total(trees: Iterable[T], op: Reduction = "sum") -> T:
    return reduce(partial(combine, op=op), trees)


def fold(fn: Callable[[U], T], stack: U, op: Reduction = "sum") -> T:
    """Combine `fn` over a leading axis, one item at a time, so that each stays in cache."""
    first = jax.tree.leaves(stack)[0]
    if len(first) == 1 or on_host(first):
        return total((fn(item(stack, i)) for i in range(len(first))), op)
    fn = jax.jit(fn, inline=True)  # traced once, for both the shapes and the loop
    shapes = fn.eval_shape(jax.eval_shape(partial(item, place=0), stack))
    neutral = 0 if op == "sum" else -np.inf
    start = jax.tree.map(lambda s: jnp.full(s.shape, neutral, s.dtype), shapes)
    return jax.lax.scan(lambda done, one: (combine(done, fn(one), op), None), start, stack)[0]


def stacked(trees: Iterable[T]) -> T:
    return jax.tree.map(lambda *parts: (jnp if has_tracer(parts) else np).stack(parts), *trees)


def item(stack: T, place: int | np.ndarray) -> T:
    return jax.tree.map(lambda a: a[place], stack)
