"""Compiling a whole program with the XLA settings that suit this work on a CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

# The library kernels for sums and maxima are up to 50 times slower than XLA's own on the short
# axes here, and the older code generator compiles in a third of the time.
CPU_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "individual_dot",
    "xla_cpu_use_fusion_emitters": False,
}
UNOPTIMISED = {"xla_backend_optimization_level": 0}


@cache
def compiled(fn: Callable, platform: str, tiny: bool, *static: str) -> Callable:
    """`jax.jit(fn)`, for use outside any trace. For `tiny` work, compiling is all the cost."""
    options = {**_known_options(), **(UNOPTIMISED if tiny else {})} if platform == "cpu" else None
    return jax.jit(fn, static_argnames=static, compiler_options=options)


@cache
def _known_options() -> dict[str, Any]:
    """XLA's options come and go with its versions."""
    known, nothing = {}, jax.jit(lambda x: x).lower(np.float32(0))
    for name, value in CPU_OPTIONS.items():
        try:
            nothing.compile({name: value})
        except jax.errors.JaxRuntimeError:
            continue
        known[name] = value
    return known
