"""Threads for NumPy's work. No thread or setting outlives a fit, so a fork stays safe."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from pathlib import Path
from typing import TypeVar

import scipy.linalg  # noqa: F401  so that its BLAS is loaded, and found below
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

CGROUP = Path("/sys/fs/cgroup")

_blas = ThreadpoolController().select(user_api="blas")
_limiting_blas = threading.Lock()
_team: ContextVar[tuple[ThreadPoolExecutor | None, int] | None] = ContextVar("team", default=None)


def n_threads() -> int:
    """As many as BLAS may use now, which follows `OMP_NUM_THREADS` and `threadpool_limits`."""
    if team := _team.get():
        return team[1]
    limits = [library.num_threads for library in _blas.lib_controllers]
    stated = os.environ.get("OMP_NUM_THREADS", "")  # for a BLAS that cannot be asked
    return min(*(limits or [int(stated) if stated.isdigit() else math.inf]), _n_cores())


@cache
def _n_cores() -> int:
    """That the process may run on, within any quota of its container."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            text = " ".join((CGROUP / name).read_text() for name in names)
            quota, period = map(int, text.split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return min(cores or 1, math.ceil(quota / period))
    return cores or 1


@contextmanager
def own_threads() -> Iterator[None]:
    """Take BLAS's threads over for `in_threads`. Its idle ones would spin on the same cores.

    BLAS's limit belongs to the whole process, so only the call that lowered it raises it again.
    """
    if _team.get():
        yield
        return
    count = n_threads()
    limits = _limiting_blas.acquire(blocking=False)
    try:
        with (
            _blas.limit(limits=1) if limits else nullcontext(),
            ThreadPoolExecutor(count - 1) if count > 1 else nullcontext() as pool,
        ):
            token = _team.set((pool, count))
            try:
                yield
            finally:
                _team.reset(token)
    finally:
        if limits:
            _limiting_blas.release()


def by_thread(work: Callable[[Sequence[U]], T], items: Sequence[U]) -> list[T]:
    """`work` on an equal share of the items for each thread, the first share on this one."""
    pool, count = _team.get() or (None, 1)
    if pool is None or len(items) < 2:
        return [work(items)]

    def alone(share: Sequence[U]) -> T:
        _team.set((None, 1))  # a share that waited for the pool could wait for itself
        return work(share)

    size = -(-len(items) // count)
    own, *others = (items[start : start + size] for start in range(0, len(items), size))
    futures = [pool.submit(copy_context().run, alone, share) for share in others]
    return [copy_context().run(alone, own), *(future.result() for future in futures)]


def in_threads(fn: Callable[[U], T], items: Sequence[U]) -> list[T]:
    return [one for share in by_thread(lambda share: [*map(fn, share)], items) for one in share]
