"""The benchmark's problems and tasks, each judged against float64."""

import os
import platform
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import expit, softmax

from jax_linclass.bench.timing import (
    Timing,
    bandwidth,
    in_precision,
    matmul_rate,
    time_calls,
    time_compiled,
)
from jax_linclass.core.losses import n_logits
from jax_linclass.core.model import Params
from jax_linclass.core.step import init_state
from jax_linclass.functions import guarded
from jax_linclass.functions.checked import loss
from jax_linclass.solver.fit import fit
from jax_linclass.training.step import train_step

# Rows, features and classes: bound by memory, in between, and bound by arithmetic.
SHAPES = [(500_000, 54, 2), (60_000, 784, 10), (16_000, 512, 256)]
QUICK_SHAPES = [(200_000, 54, 2), (4000, 256, 128)]
ACCELERATOR_ROWS = 8  # times as many, so that the work outweighs launching it
L2 = 1e-3


class Problem(NamedTuple):
    params: Params
    x: np.ndarray
    y: np.ndarray
    gradient: Params  # by NumPy, in float64


def run(quick: bool = False, progress: Callable[[int, int], None] | None = None) -> dict[str, Any]:
    """Measure the default device. docs/devices.md explains each figure."""
    device, seconds = jax.devices()[0], 0.1 if quick else 1.0
    on_cpu = device.platform == "cpu"
    precisions = ["float32", "float64", "tensorfloat32", "bfloat16"]
    precisions = [
        p
        for p in precisions
        if (p, device.platform) not in (("float64", "tpu"), ("tensorfloat32", "cpu"))
    ]
    bytes_per_s = bandwidth(2**28 if on_cpu else 2**31, seconds)
    rates = {
        p: matmul_rate(p, (1024 if quick else 2048) if on_cpu else 8192, seconds)
        for p in precisions
    }

    shapes, results = QUICK_SHAPES if quick else SHAPES, []
    for number, (n, d, n_classes) in enumerate(shapes):
        problem = _problem(n if on_cpu else n * ACCELERATOR_ROWS, d, n_classes)
        for precision in precisions:
            tasks = list(_descent_tasks(problem, precision, seconds))
            # Compiling a fit takes seconds, so a quick run has only one.
            if precision in (["float32"] * (number == 0) if quick else ["float32", "float64"]):
                tasks.append(_fit_task(problem, precision, seconds))
            results += [
                _figures(problem, precision, rates[precision], bytes_per_s, *t) for t in tasks
            ]
        if progress is not None:
            progress(number + 1, len(shapes))
    packages = ("jax", "jaxlib", "optax", "numpy", "jax-linclass")
    return {
        "format_version": 1,
        "device": f"{platform.machine()} CPU, {os.cpu_count()} cores"
        if on_cpu
        else device.device_kind,
        "platform": device.platform,
        "versions": {"python": platform.python_version(), **{p: version(p) for p in packages}},
        "bytes_per_s": bytes_per_s,
        "matmul_flops_per_s": rates,
        "results": results,
    }


def _problem(n: int, d: int, n_classes: int) -> Problem:
    rng, k = np.random.default_rng(0), n_logits(n_classes)
    x = rng.standard_normal((n, d), np.float32).astype(np.float64)
    w = rng.normal(size=(d, k)) * 2 / np.sqrt(d)
    z = x @ w
    y = np.argmax((np.c_[0 * z, z] if k == 1 else z) + rng.gumbel(size=(n, n_classes)), axis=1)
    p = expit(z / 2) if k == 1 else softmax(z / 2, axis=1)
    residual = (p - np.eye(n_classes)[y, -k:]) / n
    exact: Any = (w / 2, np.zeros(k)), (x.T @ residual, residual.sum(axis=0))
    return Problem(Params(*exact[0]), x, y.astype(np.int32), Params(*exact[1]))


def _descent_tasks(problem: Problem, precision: str, seconds: float) -> Iterator[tuple]:
    """Each task's name, timing, passes over the data and error."""
    sgd = optax.sgd(1.0)

    def step(params: Params, x: Any, y: Any) -> tuple:
        products = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        state, metrics = train_step(init_state(params, sgd), x, y, sgd, False, precision=products)
        return jax.tree.map(jnp.subtract, params, state.params), metrics.loss

    tasks: dict[str, Callable] = {
        "grad by hand": guarded.grad,
        "jax.grad": jax.grad(guarded.loss),
        "train step": step,
    }
    with in_precision(precision) as dtype:
        params, x = jax.tree.map(
            lambda a: jnp.asarray(a.astype(dtype)), (problem.params, problem.x)
        )
        timings = {
            name: time_compiled(fn, params, x, jnp.asarray(problem.y), seconds=seconds)
            for name, fn in tasks.items()
        }
        found = {
            name: np.asarray(jax.tree.leaves(t.result)[0]).astype(float)
            for name, t in timings.items()
        }
    for name, timing in timings.items():
        yield (
            name,
            timing,
            1,
            np.linalg.norm(found[name] - problem.gradient.w) / np.linalg.norm(problem.gradient.w),
        )


def _fit_task(problem: Problem, precision: str, seconds: float) -> tuple:
    """The error is the objective's relative excess over a tighter fit in float64."""
    x, y = problem.x.astype(precision), problem.y
    timing = time_calls(lambda: fit(x, y, L2), seconds)
    tight = fit(problem.x, y, L2, init=timing.result.params, tol=1e-10)
    found, least = (loss(result.params, problem.x, y, L2) for result in (timing.result, tight))
    return "fit", timing, int(timing.result.n_iter) + 1, abs(found / least - 1)


def _figures(
    problem: Problem,
    precision: str,
    flops_per_s: float,
    bytes_per_s: float,
    task: str,
    timing: Timing,
    passes: int,
    error: float,
) -> dict[str, Any]:
    """A pass is two products with x, and need read x only once."""
    (n, d), k = problem.x.shape, len(problem.params.b)
    flops, size = passes * 4 * n * d * k, {"float64": 8, "bfloat16": 2}.get(precision, 4)
    n_bytes, seconds = passes * n * d * size, timing.median_s
    return {
        "shape": f"{n}x{d}x{max(k, 2)}",
        "precision": precision,
        "task": task,
        "compile_s": timing.compile_s,
        "median_s": seconds,
        "spread_s": timing.spread_s,
        "rows_per_s": passes * n / seconds,
        "flops_per_s": flops / seconds,
        "bytes_per_s": n_bytes / seconds,
        "roofline_share": max(flops / flops_per_s, n_bytes / bytes_per_s) / seconds,
        "error": float(error),
    }
