"""What differs between concrete values and values under jit, vmap or grad."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

T = TypeVar("T")


def has_tracer(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def is_traced(*values: Any) -> bool:
    """Whether work on these values would be traced. Inside jit even work on constants is."""
    return has_tracer(values) or has_tracer(_constant())


@jax.jit
def _constant() -> bool:
    return True


def widest_float() -> np.dtype:
    """float64, if JAX is set to allow it."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


@contextmanager
def exact_arithmetic(float64: bool) -> Iterator[None]:
    """Full-precision products, and float64 if asked for, with no global setting changed."""
    with (
        jax.enable_x64(float64 or widest_float() == np.float64),
        jax.default_matmul_precision("highest"),
    ):
        yield


def to_host(tree: T) -> T:
    """NumPy arrays, because float64 JAX arrays misbehave once float64 is switched off again."""
    return jax.tree.map(np.array, tree)


def while_loop(keep_going: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    """A compiled loop under a trace, and otherwise Python's, whose body may read from disk."""
    if has_tracer(state):
        return jax.lax.while_loop(keep_going, body, state)
    while keep_going(state):
        state = body(state)
    return state


def when(condition: Any, compute: Callable[[], T], otherwise: T) -> T:
    """The same for a branch. Under vmap it is computed only if some lane needs it."""
    if not has_tracer(condition):
        return compute() if condition else otherwise

    def chosen() -> T:
        return jax.tree.map(partial(jnp.where, condition), compute(), otherwise)

    return jax.lax.cond(_in_any_lane(condition), chosen, lambda: otherwise)


@custom_vmap
def _in_any_lane(condition: Any) -> Any:
    return condition


@_in_any_lane.def_vmap
def _over_lanes(_: int, batched: list[bool], condition: Any) -> tuple[Any, bool]:
    return _in_any_lane(condition.any()), False


def unbatched_on_cpu(factorise: Callable[..., T]) -> Callable[..., T]:
    """Under vmap, a CPU takes the lanes in turn.

    JAX's batched LAPACK calls wait for XLA's own threads, and deadlock if several run at once.
    """
    single = custom_vmap(factorise)

    @single.def_vmap
    def over_lanes(size: int, batched: list[bool], *args: Any) -> tuple[T, Any]:
        args = tuple(
            a if b else jnp.broadcast_to(a, (size, *a.shape)) for a, b in zip(args, batched)
        )
        result = jax.lax.platform_dependent(
            args,
            cpu=partial(jax.lax.map, lambda lane: single(*lane)),
            default=lambda lanes: jax.vmap(factorise)(*lanes),
        )
        return result, jax.tree.map(lambda _: True, result)

    return jax.jit(single, inline=True)
