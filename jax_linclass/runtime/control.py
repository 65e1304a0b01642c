"""Loops and branches: Python's own on NumPy's values, and compiled ones on JAX's."""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, reduce
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, ArrayLike, Bool

from jax_linclass.core.arrays import HOST_TYPES, namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.runtime.arrays import on_host
from jax_linclass.runtime.batching import Lanes
from jax_linclass.runtime.tracing import has_tracer

T = TypeVar("T")
U = TypeVar("U")
Flag = Bool[Array, ""]
Reduction = Literal["sum", "max"]

MOST_THREADS = 8
ONE_VALUE = (np.generic, np.ndarray, float, int)


def while_loop(keep_going: Callable[[T], Flag], body: Callable[[T], T], state: T) -> T:
    if not on_host(going := keep_going(state)):
        return jax.lax.while_loop(keep_going, body, state)
    while _in_some_lane(going):
        state = choose(going, body(state), state) if type(going) is Lanes else body(state)
        going = keep_going(state)
    return state


def repeat(count: int | Array, body: Callable[[int, T], T], state: T) -> T:
    if not on_host(_first(state)):
        return jax.lax.fori_loop(0, count, body, state)
    for i in range(count):
        state = body(i, state)
    return state


def choose(condition: Flag | bool, yes: T | float, no: T | float) -> T:
    """One of two values that are both at hand. A Python number takes the other's type."""
    if type(condition) is Lanes:
        return _choose_by_lane(condition, yes, no)
    if not isinstance(condition, HOST_TYPES):
        return jax.tree.map(partial(jnp.where, condition), yes, no)
    chosen, other = (yes, no) if condition else (no, yes)
    if type(chosen) not in (int, float):
        return chosen  # type: ignore[return-value]
    if isinstance(other, np.generic):
        return type(other)(chosen)  # type: ignore
    return namespace(other).full_like(other, chosen)


def _choose_by_lane(condition: Lanes, yes: T | float, no: T | float) -> T:
    everywhere = condition.values.all()

    def leaf(a: Array, b: Array) -> Array:
        return a if type(a) is Lanes and (everywhere or a is b) else np.where(condition, a, b)  # type: ignore

    return jax.tree.map(leaf, yes, no)


def _in_some_lane(condition: Flag) -> bool:
    return bool(condition.values.any() if type(condition) is Lanes else condition)


def smaller(a: Scalar, b: Scalar | float) -> Scalar:
    """For one value each. NumPy's own takes ten times as long."""
    if isinstance(a, ONE_VALUE) and isinstance(b, ONE_VALUE):
        return type(a)(b) if b < a else a
    return (np if on_host(a) and on_host(b) else jnp).minimum(a, b)


def larger(a: Scalar, b: Scalar | float) -> Scalar:
    if isinstance(a, ONE_VALUE) and isinstance(b, ONE_VALUE):
        return type(a)(b) if b > a else a
    return (np if on_host(a) and on_host(b) else jnp).maximum(a, b)


def known_true(condition: Flag) -> bool:
    """For short cuts on NumPy past work that changes nothing. Compiled code takes the long way."""
    if type(condition) is Lanes:
        return bool(condition.values.all())
    return isinstance(condition, HOST_TYPES) and bool(condition)


def when(condition: Flag, compute: Callable[[], T], otherwise: T) -> T:
    """A value that is computed only if it is needed: under vmap, by some lane."""
    if type(condition) is Lanes:
        return choose(condition, compute(), otherwise) if _in_some_lane(condition) else otherwise
    if on_host(condition):
        return compute() if condition else otherwise
    needed = _in_any_lane(condition)
    return jax.lax.cond(needed, lambda: choose(condition, compute(), otherwise), lambda: otherwise)


def either(condition: Flag, careful: Callable[[], T], quick: Callable[[], T]) -> T:
    """Two ways to one value. Under vmap, all lanes take the `careful` one if any needs it."""
    if on_host(condition):
        return careful() if _in_some_lane(condition) else quick()
    return jax.lax.cond(_in_any_lane(condition), careful, quick)


@custom_vmap
def _in_any_lane(condition: Flag) -> Flag:
    return condition


@_in_any_lane.def_vmap
def _over_lanes(size: int, batched: list[bool], condition: Array) -> tuple[Flag, bool]:
    return _in_any_lane(condition.any()), False


def combine(first: T, second: T, op: Reduction = "sum") -> T:
    def maximum(a: Array, b: Array) -> ArrayLike:
        return np.maximum(a, b) if on_host(a) else jnp.maximum(a, b)

    return jax.tree.map(operator.add if op == "sum" else maximum, first, second)


def total_of(fn: Callable[[U], T], items: Sequence[U], op: Reduction, heavy: bool) -> T:
    """Python's own `fold`. `heavy` items are shared among threads."""
    total = partial(reduce, partial(combine, op=op))
    if not heavy or len(items) == 1:
        return total(map(fn, items))
    return total(by_core(lambda share: total(map(fn, share)), items))


def fold(fn: Callable[[U], T], stack: U, op: Reduction = "sum", heavy: bool = False) -> T:
    """Combine `fn` over a leading axis, one item at a time, so that each stays in cache."""
    first = _first(stack)
    if len(first) == 1 or on_host(first):
        return total_of(lambda i: fn(item(stack, i)), range(len(first)), op, heavy)
    fn = jax.jit(fn, inline=True)  # traced once, for both the shapes and the loop
    shapes = fn.eval_shape(jax.eval_shape(partial(item, place=0), stack))
    start = jax.tree.map(
        lambda s: jnp.full(s.shape, 0 if op == "sum" else -np.inf, s.dtype), shapes
    )
    return jax.lax.scan(lambda total, one: (combine(total, fn(one), op), None), start, stack)[0]


def each(fn: Callable[[U], T], stack: U, heavy: bool = False, batch: int = 1) -> T:
    """Stack `fn` over a leading axis. NumPy shares `heavy` items among threads, and XLA takes a
    `batch` of them side by side."""
    first = _first(stack)
    if len(first) == 1:  # with no loop to compile
        return _mapped(lambda a: a[None], fn(item(stack, 0)))
    if not on_host(first):
        return jax.lax.map(fn, stack, batch_size=batch if batch > 1 else None)
    results = (in_threads if heavy else map)(lambda i: fn(item(stack, i)), range(len(first)))
    return stacked(results)


def stacked(trees: Iterable[T]) -> T:
    return jax.tree.map(lambda *parts: (jnp if has_tracer(parts) else np).stack(parts), *trees)


def each_in_place(
    fn: Callable[[Array, U], Array], values: Array, rest: U, heavy: bool, batch: int
) -> Array:
    """`each`, for results in the shape of `values`. XLA then needs no second stack of them."""
    if on_host(values) or len(values) == 1 or batch > 1:
        return each(lambda parts: fn(*parts), (values, rest), heavy, batch)
    return repeat(len(values), lambda i, done: done.at[i].set(fn(done[i], item(rest, i))), values)


def item(stack: T, place: int) -> T:
    return _mapped(lambda a: a[place], stack)


def _first(tree: object) -> Array:
    return _first(tree[0]) if type(tree) is tuple else jax.tree.leaves(tree)[0]


def _mapped(fn: Callable, tree: T) -> T:
    """`jax.tree.map`, which is slow beside NumPy's work on a small problem."""
    if type(tree) is tuple:
        return tuple(_mapped(fn, part) for part in tree)  # type: ignore
    return fn(tree) if isinstance(tree, np.ndarray | Lanes) else jax.tree.map(fn, tree)


def n_cores() -> int:
    """That are worth a thread each. More would only wait for the interpreter."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MOST_THREADS)


def in_threads(fn: Callable[[U], T], items: Sequence[U]) -> list[T]:
    return [one for share in by_core(lambda share: [*map(fn, share)], items) for one in share]


def by_core(work: Callable[[Sequence[U]], T], items: Sequence[U]) -> list[T]:
    """`work` on an equal share of the items for each core, the first on this thread.

    NumPy lets go of the interpreter. No thread outlives the call, so a fork stays safe.
    """
    size = -(-len(items) // n_cores())
    own, *others = (items[start : start + size] for start in range(0, len(items), size))
    with ThreadPoolExecutor(max(len(others), 1)) as pool:
        futures = [pool.submit(copy_context().run, work, share) for share in others]
        return [work(own), *(future.result() for future in futures)]
