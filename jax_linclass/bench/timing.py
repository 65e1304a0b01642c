"""Timing a program, and the two limits of the device that it runs on."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_linclass.runtime.compiling import program_bytes

LONG_S = 3.0  # a call that takes longer is not repeated for a median
# For each name, the type of the arrays and the precision of their products.
PRECISIONS = {
    "float32": (jnp.float32, "highest"),
    "float64": (jnp.float64, "highest"),
    "tensorfloat32": (jnp.float32, "tensorfloat32"),
    "bfloat16": (jnp.bfloat16, "bfloat16"),
}


class Timing(NamedTuple):
    compile_s: float
    median_s: float
    spread_s: float  # between the quartiles
    best_s: float
    result: Any
    peak_bytes: int = 0


@contextmanager
def in_precision(name: str) -> Iterator[Any]:
    dtype, products = PRECISIONS[name]
    with jax.enable_x64(name == "float64"), jax.default_matmul_precision(products):
        yield dtype


def time_calls(call: Callable[[], Any], seconds: float) -> Timing:
    """Call for about `seconds`. What the first call takes beyond the others is compiling."""
    times: list[float] = []
    while len(times) < 2 or (
        sum(times[1:]) < (seconds if times[3:] else LONG_S) and len(times) < 1000
    ):
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    low, median, high = np.quantile(times[1:], [0.25, 0.5, 0.75]).tolist()
    return Timing(max(times[0] - median, 0), median, high - low, min(times), result)


def time_compiled(fn: Callable, *args: Any, seconds: float) -> Timing:
    start = time.perf_counter()
    program = jax.jit(fn).lower(*args).compile()
    compile_s = time.perf_counter() - start
    return time_calls(lambda: program(*args), seconds)._replace(
        compile_s=compile_s, peak_bytes=program_bytes(program)
    )


def bandwidth(n_bytes: int, seconds: float) -> float:
    """Bytes per second: the best of three ways to read an array far larger than any cache."""
    x = jnp.ones((n_bytes // 4096, 1024), jnp.float32)
    reads = jnp.sum, lambda x: x @ x[0], lambda x: x.sum(axis=1)
    return x.nbytes / min(time_compiled(read, x, seconds=seconds).best_s for read in reads)


def matmul_rate(precision: str, order: int, seconds: float) -> float:
    """The best floating-point operations per second of a square product."""
    with in_precision(precision) as dtype:
        a = jnp.asarray(np.random.default_rng(0).normal(size=(order, order)), dtype)
        return 2 * order**3 / time_compiled(jnp.matmul, a, a, seconds=seconds).best_s
