"""Compiling a whole program with the XLA settings that suit this work, and keeping BLAS quiet."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps

import jax
import numpy as np
import scipy.linalg  # noqa: F401  JAX takes its LAPACK from there too
from threadpoolctl import ThreadpoolController

from jax_linclass.runtime.profile import Profile

UNOPTIMISED = {"xla_backend_optimization_level": 0}

# A program takes some hundreds of memory maps, and Linux ends a process that has 65,530.
MOST_PROGRAMS = 64

_lock, _limits, _users = threading.Lock(), ExitStack(), 0
_blas = ThreadpoolController().select(user_api="blas")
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


@contextmanager
def quiet_blas() -> Iterator[None]:
    """One BLAS thread meanwhile. After each small factorisation the others would spin on the
    cores that the passes need, which costs a third of a fit's time on two cores."""
    global _users
    with _lock:
        if not _users:
            _limits.enter_context(_blas.limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()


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
