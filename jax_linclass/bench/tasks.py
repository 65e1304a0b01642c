"""What is timed. A task is one measurement or several, each judged against float64."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jax_linclass.bench.problems import Problem, Shape
from jax_linclass.bench.timing import PRECISIONS, Timing, in_precision, time_calls, time_compiled
from jax_linclass.core import gradients
from jax_linclass.core.model import Params
from jax_linclass.functions import blocked, guarded
from jax_linclass.inputs.batch import Batch, Matrix
from jax_linclass.runtime.profile import device_for
from jax_linclass.solver.fit import fit
from jax_linclass.solver.footprint import solver_bytes
from jax_linclass.solver.result import Fit
from jax_linclass.solver.task import Options, open_task
from jax_linclass.training.step import init_state, train_step
from jax_linclass.training.train import train

L2 = 1e-3
BATCH_SIZES = (64, 1024, 16384)
SWEEP_RATES, SWEEP_BATCH_SIZE = 16, 1024


class Measurement(NamedTuple):
    name: str
    timing: Timing
    passes: int  # over the rows, each of two products
    error: float
    models: int = 1  # that share each reading of x
    devices: int = 1


Measure = Callable[[Problem, str, float], Measurement]  # in a precision, for some seconds
Task = Callable[[Shape, str], list[Measure]]  # all that it will measure on a shape in a precision


def _timed(fn: Callable, problem: Problem, precision: str, seconds: float) -> Timing:
    """`fn(params, x, y)`. Only x is ever in half precision."""
    with in_precision(precision) as dtype:
        wide = jnp.promote_types(dtype, jnp.float32)
        params = jax.tree.map(lambda a: jnp.asarray(a, wide), problem.params)
        arrays = jnp.asarray(problem.x.astype(dtype)), jnp.asarray(problem.y)
        return time_compiled(fn, params, *arrays, seconds=seconds)


def _gradient(
    name: str, fn: Callable, problem: Problem, precision: str, seconds: float
) -> Measurement:
    timing = _timed(fn, problem, precision, seconds)
    error = np.linalg.norm(np.asarray(jax.tree.leaves(timing.result)[0], float) - problem.gradient)
    return Measurement(name, timing, 1, float(error / np.linalg.norm(problem.gradient)))


def _products() -> str:
    return jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]


def _step(verify: bool, params: Params, x: Array, y: Array) -> tuple:
    sgd = optax.sgd(1.0)
    state, metrics = train_step(init_state(params, sgd), x, y, sgd, verify, precision=_products())
    return jax.tree.map(jnp.subtract, params, state.params), metrics


def _epoch(batch_size: int, params: Params, x: Array, y: Array, rate: Matrix = 0.1) -> tuple:
    sgd = optax.sgd(rate)
    options: dict = {"epochs": 1, "batch_size": batch_size, "precision": _products()}
    return train(jax.random.key(0), init_state(params, sgd), x, y, optimizer=sgd, **options)


def _time_epoch(size: int, problem: Problem, precision: str, seconds: float) -> Measurement:
    timing = _timed(partial(_epoch, size), problem, precision, seconds)
    error = np.asarray(timing.result[1].grad_error).max()
    return Measurement(f"epoch, batches of {size}", timing, 1, float(error))


def _epochs(shape: Shape, precision: str) -> list[Measure]:
    sizes = [size for size in BATCH_SIZES if size <= shape.rows] or [shape.rows]
    return [partial(_time_epoch, size) for size in sizes]


def _sweep(problem: Problem, precision: str, seconds: float) -> Measurement:
    def all_rates(params: Params, x: Array, y: Array) -> tuple:
        one = partial(_epoch, SWEEP_BATCH_SIZE, params, x, y)
        return jax.vmap(one)(jnp.geomspace(1e-3, 1, SWEEP_RATES))

    timing = _timed(all_rates, problem, precision, seconds)
    error = float(np.asarray(timing.result[1].grad_error).max())
    return Measurement(f"sweep of {SWEEP_RATES} rates", timing, 1, error, models=SWEEP_RATES)


def time_fit(
    name: str, x: Matrix, y: Matrix, l2: float, seconds: float, devices: int = 1
) -> Measurement:
    """The error is the proved bound on the objective's relative excess."""
    timing = time_calls(lambda: fit(x, y, l2, n_classes=int(y.max()) + 1, jit=True), seconds)
    task, result = open_task(Batch(x, y), int(y.max()) + 1, Options(jit=True)), timing.result
    timing = timing._replace(peak_bytes=solver_bytes(task))
    error = result.gap / result.objective
    return Measurement(name, timing, int(result.n_iter) + 1, float(error), devices=devices)


def _fit(on_device: bool, problem: Problem, precision: str, seconds: float) -> Measurement:
    x = problem.x.astype(PRECISIONS[precision][0])
    if not on_device:
        return time_fit("fit", x, problem.y, L2, seconds)
    with jax.enable_x64(precision == "float64"):
        return time_fit("fit on the device", jax.device_put(x), problem.y, L2, seconds)


def _fits(shape: Shape, precision: str) -> list[Measure]:
    """`fit` chooses tensor cores by itself, so only the type of x counts."""
    return [] if precision == "tensorfloat32" else [partial(_fit, False), partial(_fit, True)]


def _fit_on(devices: list, problem: Problem, precision: str, seconds: float) -> Measurement:
    count = len(devices)
    n = len(problem.y) // count * count
    sharding = NamedSharding(Mesh(np.array(devices), "rows"), PartitionSpec("rows"))
    x = jax.device_put(problem.x[:n], sharding)
    return time_fit(f"fit on {count} device(s)", x, problem.y[:n], L2, seconds, count)


def _scaling(shape: Shape, precision: str) -> list[Measure]:
    devices = jax.local_devices(backend=device_for().platform)
    if precision != "float32" or len(devices) == 1:
        return []
    counts = {min(2**power, len(devices)) for power in range(len(devices).bit_length() + 1)}
    return [partial(_fit_on, devices[:count]) for count in sorted(counts)]


def time_traced_fits(count: int, problem: Problem, precision: str, seconds: float) -> Measurement:
    """One program, of one fit or of `count` under vmap, each to its own share of the rows."""
    fitted = partial(fit, l2=L2, n_classes=problem.n_classes)

    def all_fits(params: Params, x: Array, y: Array) -> Fit:
        if count == 1:
            return fitted(x, y)
        return jax.vmap(fitted)(x.reshape(count, -1, x.shape[1]), y.reshape(count, -1))

    timing = _timed(all_fits, problem, precision, seconds)
    name, fits = "jit of fit" if count == 1 else f"vmap of {count} fits", timing.result
    error = np.max(np.asarray(fits.gap) / np.asarray(fits.objective))
    return Measurement(name, timing, int(np.max(fits.n_iter)) + 1, float(error))


# Both gradients read the rows in the same way.
@jax.jit
def _autodiff(params: Params, x: Array, y: Array) -> Params:
    rest = guarded.for_the_core(params, x, y)
    return blocked.over_rows(jax.grad(gradients.loss), params, x, *rest, "cross_entropy")


def _only(measure: Measure) -> Task:
    return lambda shape, precision: [measure]


TASKS: dict[str, Task] = {
    "grad": _only(partial(_gradient, "grad by hand", guarded.grad)),
    "autodiff": _only(partial(_gradient, "jax.grad", _autodiff)),
    "step": _only(partial(_gradient, "train step", partial(_step, False))),
    "verified": _only(partial(_gradient, "verified step", partial(_step, True))),
    "epochs": _epochs,
    "sweep": _only(_sweep),
    "fit": _fits,
    "scaling": _scaling,
}
