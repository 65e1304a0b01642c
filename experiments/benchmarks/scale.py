"""Memory and growth, each in a process of its own. Memory is read from /proc, so it needs Linux."""

import ctypes
import gc
import multiprocessing
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from workloads import timed

import jax_linclass as lc


def gigabytes(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e9


def extra_memory(load: Callable, folder: Path) -> str:
    work = load(folder)
    peaks = []
    for _ in range(2):
        gc.collect()  # JAX frees the last call's copy of x only now
        ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be reused unseen
        before = gigabytes("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
        lc.fit(*work)
        peaks.append((gigabytes("VmHWM") - before) / (work.x.nbytes / 1e9))
    return f"{peaks[1]:.2f} times the data; {peaks[0]:.2f} on the first call, which imports JAX"


def wide(n: int, d: int, n_classes: int, _: Path) -> str:
    rng = np.random.default_rng(0)
    y, x = np.arange(n) % n_classes, rng.standard_normal((n, d), np.float32)
    x += 0.1 * rng.standard_normal((n_classes, d), np.float32)[y]
    x += rng.standard_normal((n, 16), np.float32) @ rng.standard_normal((16, d), np.float32) / 4
    seconds, result = timed(partial(lc.fit, x, y, 1 / n))
    return f"{seconds:.1f} s, {result.n_iter} steps, peak {gigabytes('VmHWM'):.1f} GB"


def ten_times_the_rows(_: Path) -> str:
    seconds = []
    for rows in (200_000, 2_000_000):
        run = partial(lc.fit, *workloads.table(rows, 50, 5))
        run()
        seconds.append(timed(run, 5)[0])
    return (
        f"{seconds[0]:.2f} s and {seconds[1]:.2f} s, {seconds[1] / seconds[0]:.1f} times the time"
    )


def fit_file(folder: Path, mapped: bool) -> str:
    x, y = np.load(folder / "x.npy", mmap_mode="r" if mapped else None), np.load(folder / "y.npy")
    seconds, result = timed(partial(lc.fit, x, y, 1e-6))
    return f"objective {result.objective:.8f}, {seconds:.0f} s, peak {gigabytes('VmHWM'):.2f} GB"


def eight_gigabytes(_: Path) -> str:
    """Ten million rows of 200 float32 columns, sorted by class, in a temporary folder."""
    n, d, rng = 10_000_000, 200, np.random.default_rng(0)
    y, centres = np.arange(n, dtype=np.int32) // (n // 4), rng.normal(size=(4, d)) / 10
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "y.npy", y)
        with open(folder / "x.npy", "wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (n, d)}
            )
            for part in np.split(y, 100):
                (
                    rng.standard_normal((len(part), d), np.float32) + np.float32(centres[part[0]])
                ).tofile(file)
        streamed, resident = (alone(partial(fit_file, folder, mapped)) for mapped in (True, False))
    return f"\n  streamed: {streamed}\n  in memory: {resident}"


def alone(task: Callable[[], str]) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task).result()


TASKS = {
    "fashion-memory": partial(extra_memory, workloads.fashion),
    "flights-memory": partial(extra_memory, workloads.flights),
    "1000-classes": partial(wide, 20_000, 1024, 1000),
    "100000-columns": partial(wide, 1000, 100_000, 10),
    "ten-times-the-rows": ten_times_the_rows,
    "8-gigabytes": eight_gigabytes,
}

if __name__ == "__main__":
    options = workloads.command_line(__doc__, TASKS)
    for name in options.only:
        print(f"{name}: {alone(partial(TASKS[name], options.data))}", flush=True)
