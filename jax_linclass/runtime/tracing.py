"""What differs between concrete values and values under jit, vmap or grad."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

T = TypeVar("T")

with jax.core.eval_context():  # the package may first be used, and so be loaded, inside a trace
    _NO_TRACE = get_opaque_trace_state()


def has_tracer(*values: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def in_transformation() -> bool:
    """Whether the call is inside jit, vmap or grad. Asking does not start JAX's runtime."""
    return get_opaque_trace_state() != _NO_TRACE


def is_traced(*values: object) -> bool:
    """Whether work on these values would be traced. Inside jit even work on constants is."""
    return has_tracer(values) or (in_transformation() and has_tracer(_constant()))


@jax.jit
def _constant() -> bool:
    return True


def widest_float() -> np.dtype:
    """float64, if JAX is set to allow it."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


@contextmanager
def exact_arithmetic(float64: bool, products: str = "highest") -> Iterator[None]:
    """Full-precision products, and float64 if asked for, with no global setting changed."""
    with (
        jax.enable_x64(float64 or widest_float() == np.float64),
        jax.default_matmul_precision(products),
    ):
        yield


def to_host(tree: T) -> T:
    """NumPy arrays, because float64 JAX arrays misbehave once float64 is switched off again."""
    return jax.tree.map(np.array, tree)
