"""Compiling a function with the XLA settings that suit this work."""

import threading
from collections.abc import Callable
from functools import cache, wraps

import jax
import numpy as np

from jax_linclass.runtime.profile import Profile

UNOPTIMISED = {"xla_backend_optimization_level": 0}

# A program takes up to a hundred memory maps, and Linux ends a process that has 65,530.
MOST_PROGRAMS = 256

_lock = threading.Lock()
_programs: list = []  # a jitted function, once for each time that it was compiled


def compiled(fn: Callable, profile: Profile, tiny: bool, *static: str) -> Callable:
    """`jax.jit(fn)`, for use outside any trace. For `tiny` work, compiling is all the cost."""
    with _lock:
        if len(_programs) > MOST_PROGRAMS:
            while _programs:
                _programs.pop().clear_cache()
    return _jitted(fn, profile, tiny, static)


@cache
def _jitted(fn: Callable, profile: Profile, tiny: bool, static: tuple[str, ...]) -> Callable:
    @wraps(fn)
    def counted(*args: object, **keywords: object) -> object:
        _programs.append(jitted)
        return fn(*args, **keywords)

    options = compiler_options(profile)
    options = options | UNOPTIMISED if tiny and options else options
    jitted = jax.jit(counted, static_argnames=static, compiler_options=options)
    return jitted


@cache
def compiler_options(profile: Profile) -> dict[str, str | int]:
    """XLA's options come and go with its versions."""
    known, nothing = {}, jax.jit(lambda x: x).lower(np.float32(0))
    for name, value in profile.compiler_options:
        try:
            nothing.compile({name: value})  # type: ignore[dict-item]
        except jax.errors.JaxRuntimeError:
            continue
        known[name] = value
    return known


def program_bytes(program: jax.stages.Compiled) -> int:
    """The memory that it takes on each device."""
    sizes = program.memory_analysis()
    kinds = ("argument", "output", "temp")
    return sum(getattr(sizes, f"{kind}_size_in_bytes", 0) for kind in kinds)
