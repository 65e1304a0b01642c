"""A run of the benchmark: which tasks on which shapes, and their figures."""

import itertools
import os
import platform
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any, get_args

import jax
import numpy as np

from jax_linclass.bench.problems import Shape, as_shape, drawn, embeddings
from jax_linclass.bench.tasks import TASKS, Measurement, time_fit, time_traced_fits
from jax_linclass.bench.timing import PRECISIONS, bandwidth, matmul_rate
from jax_linclass.choices import BenchTask, Precision
from jax_linclass.core.losses import n_logits
from jax_linclass.runtime.profile import Profile, device_for, profile_of

FORMAT_VERSION = 2
# Bound by memory, in between, and bound by arithmetic.
SHAPES = [Shape(500_000, 54, 2), Shape(60_000, 784, 10), Shape(16_000, 512, 256)]
QUICK_SHAPES = [Shape(200_000, 54, 2), Shape(4000, 256, 128)]
ACCELERATOR_ROWS = 8  # times as many, so that the work outweighs launching it
PROBE, CPU_PROBE_ROWS, PROBE_ROOM = Shape(1_280_000, 768, 1000), 10_000, 4  # times its data
# For each task, its shape and the number of fits that share those rows.
TRACED = {"jit": (Shape(1024, 16, 3), 1), "vmap": (Shape(256 * 128, 16, 3), 256)}
PER_PASS = ("grad", "autodiff", "step", "verified")


def run(
    quick: bool = False,
    progress: Callable[[int, int], None] | None = None,
    *,
    shapes: Sequence[str | tuple] = (),
    tasks: Sequence[BenchTask] = (),
    precisions: Sequence[Precision] = (),
) -> dict[str, Any]:
    """Measure the default device. docs/devices.md explains each task and figure.

    Args:
        shapes: each "ROWSxFEATURESxCLASSES", or a tuple of the three.
        tasks, precisions: by default, all that suit the device, or fewer if `quick`.
    """
    device, seconds = device_for(), 0.1 if quick else 1.0
    profile = profile_of(device)
    chosen = _checked("task", tasks, get_args(BenchTask))
    kinds = _checked("precision", precisions, _precisions(profile)) or _precisions(profile)
    more = 1 if profile.cached else ACCELERATOR_ROWS
    usual = [
        shape._replace(rows=shape.rows * more) for shape in (QUICK_SHAPES if quick else SHAPES)
    ]
    sizes = [*map(as_shape, [shapes] if isinstance(shapes, str) else shapes)] or usual

    def wanted(task: str, shape: Shape, precision: str) -> bool:
        """Unless asked for, what takes long to compile runs in few precisions."""
        if chosen and (task not in chosen or precisions):
            return task in chosen
        if quick and not chosen:
            softmax_fit = task == "fit" and shape == sizes[-1] and precision == kinds[0]
            return softmax_fit or task in PER_PASS[: 4 if precision == kinds[0] else 2]
        few = kinds if precisions else kinds[: 2 if task == "fit" else 1]
        return task in PER_PASS or precision in few

    probes = "probe" in chosen if chosen else not (quick or shapes)
    traced = [TRACED[task] for task in TRACED if (task in chosen if chosen else not shapes)]
    order = (1024 if quick else 2048) if profile.cached else 8192
    timed = {
        *kinds,
        *["float32"] * (probes or bool(traced)),
        *["tensorfloat32"] * bool(profile.tensor_flops_per_s),
    }
    limits = {
        "bytes_per_s": bandwidth(2**28 if profile.cached else 2**31, seconds),
        "matmul_flops_per_s": {p: matmul_rate(p, order, seconds) for p in PRECISIONS if p in timed},
    }
    jobs = [
        (shape, precision, measure)
        for shape, precision, task in itertools.product(sizes, kinds, TASKS)
        if wanted(task, shape, precision)
        for measure in TASKS[task](shape, precision)
    ]
    jobs += [(shape, "float32", partial(time_traced_fits, count)) for shape, count in traced]
    results: list[dict[str, Any]] = []
    problem = None

    def record(shape: Shape, precision: str, found: Measurement) -> None:
        results.append(_figures(limits, shape, precision, found))
        if progress is not None:
            progress(len(results), len(jobs) + probes)

    for shape, precision, measure in jobs:
        problem = problem if problem and problem.shape == shape else drawn(shape)
        record(shape, precision, measure(problem, precision, seconds))
    if probes:
        x, y = embeddings(*(shape := _probe_shape(profile)))
        record(shape, "float32", time_fit("probe", jax.device_put(x), y, 3 / len(y), 0))
    cpu = f"{platform.machine()} CPU, {os.cpu_count()} cores"
    packages = ("jax", "jaxlib", "optax", "numpy", "jax-linclass")
    return {
        "format_version": FORMAT_VERSION,
        "device": cpu if profile.cached else device.device_kind,
        "platform": device.platform,
        "versions": {"python": platform.python_version(), **{p: version(p) for p in packages}},
        **limits,
        "results": results,
    }


def _probe_shape(profile: Profile) -> Shape:
    room = profile.memory_bytes // (PROBE_ROOM * 4 * PROBE.features) or PROBE.rows
    return PROBE._replace(rows=CPU_PROBE_ROWS if profile.cached else min(room, PROBE.rows))


def _precisions(profile: Profile) -> list[str]:
    present = {"float64": profile.has_float64, "tensorfloat32": profile.tensor_flops_per_s > 0}
    return [name for name in PRECISIONS if present.get(name, True)]


def _checked(what: str, given: Sequence[str], known: Sequence[str]) -> list[str]:
    names = [*dict.fromkeys([given] if isinstance(given, str) else given)]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"A {what} on this device is one of {', '.join(known)}, not {unknown[0]!r}."
        )
    return names


def _figures(limits: dict, shape: Shape, precision: str, found: Measurement) -> dict[str, Any]:
    """A pass is two products with x, and need read x only once."""
    (n, d, n_classes), timing, rates = shape, found.timing, limits["matmul_flops_per_s"]
    flops, seconds = found.passes * found.models * 4 * n * d * n_logits(n_classes), timing.median_s
    n_bytes = found.passes * n * d * np.dtype(PRECISIONS[precision][0]).itemsize
    is_fit = found.name.startswith(("fit", "probe")) and precision != "float64"
    rate = rates.get("tensorfloat32", rates[precision]) if is_fit else rates[precision]
    least = max(flops / rate, n_bytes / limits["bytes_per_s"]) / found.devices
    return {
        "shape": str(shape),
        "precision": precision,
        "task": found.name,
        "compile_s": timing.compile_s,
        "median_s": seconds,
        "spread_s": timing.spread_s,
        "rows_per_s": n / seconds,
        "passes": found.passes,
        "flops_per_s": flops / seconds,
        "bytes_per_s": n_bytes / seconds,
        "roofline_share": least / seconds,
        "peak_bytes": timing.peak_bytes,
        "error": found.error,
    }
