"""A data set and the settings to fit it with: where it runs, and its rows in each precision."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jax_linclass.core.model import Params
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Matrix, Numbers
from jax_linclass.rows import room
from jax_linclass.rows.block import Rows
from jax_linclass.rows.dataset import Dataset, open_dataset
from jax_linclass.runtime import meshes
from jax_linclass.runtime.arrays import FLOAT32, FLOAT64
from jax_linclass.runtime.profile import GPU, TRANSFER_BYTES_PER_S, device_profile, host_speed_up
from jax_linclass.runtime.threads import n_threads, own_threads
from jax_linclass.runtime.tracing import has_tracer, is_traced, widest_float
from jax_linclass.solver.coordinates import Coordinates, column_scales
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.precision import Precision, choose_precisions
from jax_linclass.solver.result import Status

DEFAULT_TOL, FLOAT32_TRACE_TOL = 1e-7, 1e-5
DEFAULT_MAX_ITER = 2000
COLD_PASSES, WARM_PASSES = 50, 12  # of a usual fit, with what it spends on preconditioners
FEWEST_THREADED_ENTRIES = 2**16  # below this, limiting BLAS takes longer than its threads waste
SMALL_ENTRIES = 2**16  # below this, even a few passes repay a copy of x


class Options(NamedTuple):
    """The keywords that all the fitting functions share with `fit`."""

    bias: bool = True
    tol: float | None = None
    max_iter: int = DEFAULT_MAX_ITER
    mesh: Mesh | None = None
    jit: bool | None = None


@dataclass(frozen=True)
class Task:
    data: Dataset
    bias: bool
    tol: float
    max_iter: int
    cache: dict = field(default_factory=dict, init=False, compare=False)  # of what fits share

    @property
    def widest(self) -> np.dtype:
        """What needs float64, on a device that has none, is done on the host if it can be."""
        if self.data.traced:
            return widest_float() if self.data.profile.has_float64 else FLOAT32
        stranded = not self.data.profile.has_float64 and meshes.spans_processes(self.data.mesh)
        return FLOAT32 if stranded else FLOAT64

    def precisions(self, penalised: bool) -> list[Precision]:
        """A fit goes down this list until it has its proof."""
        return choose_precisions(self.data, self.costs, self.widest, penalised)

    @property
    def own_precision(self) -> Precision:
        """The narrowest that holds the data."""
        narrow = self.data.dtype == FLOAT32 and self.precisions(True)[0].dtype == FLOAT32
        return Precision(FLOAT32 if narrow else self.widest)

    def data_in(self, dtype: np.dtype) -> Dataset:
        is_possible = dtype == FLOAT32 or self.data.profile.has_float64
        return self.data if is_possible else self.data.on_host()

    @property
    def coordinates(self) -> Coordinates:
        if "coordinates" not in self.cache:
            self.rows(self.own_precision)
        return self.cache["coordinates"]

    def rows(self, precision: Precision, weights: Matrix = None) -> Rows:
        """With `weights` in place of the data's own, unless they are None."""
        (dtype, products, _), data = precision, self.data_in(precision.dtype)
        if dtype not in self.cache:
            copies = dtype == FLOAT32 or data.n_rows * data.n_features < SMALL_ENTRIES
            rows = data.rows(dtype, copies=copies or "coordinates" not in self.cache)
            if "coordinates" not in self.cache:
                self.cache["coordinates"] = self._measure(rows, dtype)
            self.cache[dtype] = rows.scaled((1 / self.coordinates.scale).astype(dtype), data.k)
        rows = self.cache[dtype]
        rows = rows if products == "highest" else rows.with_products(products)
        return data.reweighted(rows, weights)

    def _measure(self, rows: Rows, dtype: np.dtype) -> Coordinates:
        """The first pass over x, which raises if it holds a bad value."""
        scale = column_scales(rows, self.data.n_rows).astype(FLOAT64)
        if np.isfinite(scale).all():
            return Coordinates(self.data.shift, scale)
        if dtype != self.widest:  # float32 may have overflowed
            return self._measure(self.data_in(self.widest).rows(self.widest), self.widest)
        self.data.find_bad_value()
        raise ValueError(Status.INVALID_INPUT.message)

    @contextmanager
    def working(self) -> Iterator[None]:
        """The setting for eager passes, whose overflows are all looked after."""
        order = self.data.k * self.data.n_features
        tiny = order * self.data.n_rows < FEWEST_THREADED_ENTRIES and order < 64
        with nullcontext() if tiny else own_threads(), np.errstate(all="ignore"):
            yield

    def costs(self, dtype: np.dtype) -> Costs:
        data = self.data_in(dtype)
        n = -(-data.n_rows // (1 if data.mesh is None else data.mesh.size))
        samples = data.profile.cached and not (data.streamed or data.traced or data.mesh)
        shape = n, data.n_features + 1, data.k, data.entries_per_row
        return Costs(data.profile, *shape, dtype.itemsize // 4, samples)

    def penalties(self, l2: Numbers, l1: Numbers) -> tuple[Matrix, Matrix]:
        d = self.data.n_features
        return checks.as_penalty("l2", l2, d), checks.as_penalty("l1", l1, d)

    def checked(self, init: Params) -> Params:
        """In the widest type."""
        checks.check_is_params(init, "init")
        w, b = ((jax.numpy if has_tracer(a) else np).asarray(a, float) for a in init)
        d, k = self.data.n_features, self.data.k
        if (w.shape, b.shape) != ((d, k), (k,)):
            raise ValueError(
                f"init must have w {(d, k)} and b {(k,)}, not {w.shape} and {b.shape}."
            )
        return Params(w, b)


def open_task(
    batch: Batch,
    n_classes: int | None,
    options: Options,
    others: object = None,
    n_fits: int = 1,
    resident: bool = False,
) -> Task:
    """`others` are the call's other arguments, perhaps traced. `resident` forbids streaming."""
    bias, tol, max_iter, mesh, jit = options
    if resident and batch.y is None:
        raise ValueError("y is missing. This function needs x and y as arrays, not batches.")
    if resident and isinstance(batch.x, np.memmap):
        batch = batch._replace(x=np.asarray(batch.x))
    if not has_tracer(tol, max_iter) and not ((tol is None or tol > 0) and max_iter >= 0):
        raise ValueError("tol must be positive, and max_iter must not be negative.")
    traced = is_traced(None if batch.y is None else batch, others, tol, max_iter)
    data = open_dataset(batch, n_classes, mesh, bias, traced)
    max_iter = max_iter if has_tracer(max_iter) else int(min(max_iter, np.iinfo(np.int32).max))
    task = Task(data, bool(bias), DEFAULT_TOL if tol is None else tol, max_iter)
    if traced or data.mesh is not None:
        if jit is False:
            raise ValueError("jit=False runs on NumPy, which can neither be traced nor use a mesh.")
        jit = True
    if jit or (jit is None and _suits_an_accelerator(task, batch.x, n_fits)):
        if not data.is_too_large(room.FIT_COPIES):
            data = data.on_device(exact=n_fits > 1)
        else:  # NumPy reads x about as fast as it could be sent, so it is streamed only if asked
            data = data.as_stream().on_device() if jit and not resident else data.on_host()
        task = replace(task, data=data)
    if tol is None and traced and task.widest == FLOAT32:
        task = replace(task, tol=FLOAT32_TRACE_TOL)
    return task


def _suits_an_accelerator(task: Task, x: object, n_fits: int) -> bool:
    """Whether x is on one already, or the work would repay compiling for it. On a CPU it never
    does. JAX's runtime is not started to ask unless the work is long."""
    if isinstance(x, jax.Array):
        return not device_profile(x).cached
    n_passes, data = COLD_PASSES + (n_fits - 1) * WARM_PASSES, task.data
    on_host = n_passes * task.costs(data.dtype).pass_seconds / host_speed_up(n_threads())
    if on_host < GPU.compile_s:
        return False
    device = replace(task, data=data.on_device()).costs(data.dtype)
    size = data.n_rows * (data.entries_per_row or data.n_features) * data.dtype.itemsize
    transfers = (n_passes if data.streamed else 1) * size / TRANSFER_BYTES_PER_S
    on_device = device.profile.compile_s + transfers + n_passes * device.pass_seconds
    return not device.profile.cached and on_device < on_host
