"""A data set and the settings to fit it with: from the user's penalties to a request, and back."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import n_logits
from jax_linclass.core.model import Params
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Matrix, Numbers
from jax_linclass.rows.dataset import Dataset, open_dataset
from jax_linclass.runtime.arrays import FLOAT32, FLOAT64, appended
from jax_linclass.runtime.profile import CPU
from jax_linclass.runtime.tracing import has_tracer, is_traced
from jax_linclass.solver.coordinates import Coordinates
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.curvature.matrices import MAX_ORDER
from jax_linclass.solver.plan import Plan
from jax_linclass.solver.planning import FEWEST_SCREENED, choose_plan
from jax_linclass.solver.proof import with_rounding
from jax_linclass.solver.result import Fit, Status
from jax_linclass.solver.review import Limits
from jax_linclass.solver.solve import Request, Solution

DEFAULT_TOL = 1e-7
DEFAULT_MAX_ITER = 2000
COLD_STEPS, WARM_STEPS = 50, 12  # of a usual fit, with what it spends on curvature
FEWEST_FLOAT32_ENTRIES = 2**18  # below this, float32 saves no time
SHORTEST_ROUGH_PASS = 2e-3  # seconds; below this, changing precision costs what it saves
ROW_SPACE_SIZE = 512  # fewer columns are cheap as they are, and more rows need more columns to pay
MANY_CLASSES = 5  # with fewer, Newton's method is done too soon for that to pay
MOST_FLOAT32_LOGIT = 100  # that one weight may contribute, if it is to be rounded


class Options(NamedTuple):
    """The keywords that all the fitting functions share with `fit`."""

    bias: bool = True
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    mesh: Mesh | None = None
    jit: bool | None = None


@dataclass(frozen=True)
class Task:
    data: Dataset
    bias: bool
    tol: float
    max_iter: int
    polishes: bool = True  # whether small problems go past `tol` for as long as each step gains
    may_compile: bool = False  # whether a fit on NumPy that outlasts its estimate goes on compiled

    def compiled(self, exact: bool = False) -> "Task":
        return replace(self, data=self.data.on_device(exact), may_compile=False)

    def fewest_steps_to_compile(self) -> float:
        """Fewer steps on NumPy take less time than compiling. JAX's runtime need not be asked."""
        one_pass = self.costs(self.data.dtype).one_pass()
        return CPU.compile_s / one_pass if self.may_compile else np.inf

    def repays_compiling(self, n_steps: int) -> bool:
        if n_steps <= self.fewest_steps_to_compile():
            return False
        host, device = (task.costs(self.data.dtype) for task in (self, self.compiled()))
        if host.entries_per_row is not None and device.profile.cached:
            return False  # on a CPU, XLA's sparse products are no quicker than SciPy's
        return n_steps * (host.one_pass() - device.one_pass()) > device.profile.compile_s

    def screens(self, l1: Matrix) -> bool:
        """Whether NumPy would fit working sets. `l1` may be a grid, or a word that asks for one."""
        wide = self.data.n_features >= FEWEST_SCREENED and not self.data.streamed
        return wide and bool(np.mean(np.asarray(l1).astype(bool)) > 0.5)

    @property
    def is_wide(self) -> bool:
        """Whether NumPy would fit an L2 penalty in the space of the rows."""
        data, n = self.data, self.data.n_rows
        dense = data.entries_per_row is None and not data.streamed and n < MAX_ORDER
        return dense and data.n_features >= max(2 * n, n * n / ROW_SPACE_SIZE, ROW_SPACE_SIZE)

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.data.shift, n_logits(self.data.n_classes))

    @property
    def widest(self) -> np.dtype:
        return FLOAT64 if self.data.profile.has_float64 else FLOAT32

    def on_host(self) -> "Task":
        return replace(self, data=self.data.on_host(), may_compile=False)

    def penalties(self, l2: Numbers, l1: Numbers) -> tuple[Matrix, Matrix]:
        d = self.data.n_features
        return checks.as_penalty("l2", l2, d), checks.as_penalty("l1", l1, d)

    def precision(self, l2: Matrix, l1: Matrix) -> np.dtype:
        """float32 is used for float32 data where it saves time and the optimum surely exists."""
        small = self.data.n_rows * self.data.n_features < FEWEST_FLOAT32_ENTRIES
        return self.widest if small or np.any(l2 + l1 == 0) else min(self.data.dtype, self.widest)

    def starts_in_float32(self, plan: Plan) -> bool:
        """Whether NumPy should take the many steps from a cold start in float32, whatever the data
        is in. The proof is then made in float64."""
        long = plan.n_classes >= MANY_CLASSES or not plan.curvature.complete
        long = long and not (plan.polish or plan.unpenalised or plan.has_l1)
        return long and self.data.at_once and self.costs(FLOAT64).one_pass() > SHORTEST_ROUGH_PASS

    def costs(self, dtype: np.dtype) -> Costs:
        data, (n_blocks, block_rows, *_) = self.data, self.data.layout
        n, entries = n_blocks * block_rows, data.entries_per_row
        n = data.most_rows if data.at_once else n
        if entries is not None:  # a power of two, so that similar data gets the same plan
            entries = 2 ** round(np.log2(n * entries + 1)) / n
        k = n_logits(data.n_classes)
        words = dtype.itemsize // 4
        return Costs(data.profile, n, data.n_features + 1, k, entries, words, not data.streamed)

    def request(self, l2: Matrix, l1: Matrix, init: Params | None, dtype: np.dtype) -> Request:
        data, d = self.data, self.data.n_features
        known = np.zeros(d) + sum(p for p in (l2, l1) if isinstance(p, np.ndarray))
        n_unpenalised = d - int(np.count_nonzero(known))
        plan = choose_plan(
            self.costs(dtype),
            data.n_classes,
            self.bias,
            has_l1=not isinstance(l1, np.ndarray) or bool(l1.any()),
            n_unpenalised=None if n_unpenalised and has_tracer(l2, l1) else n_unpenalised,
            traced=data.traced,
            polishes=self.polishes,
            data_eps=float(np.finfo(min(data.dtype, dtype)).eps),
        )
        xp = jnp if data.traced else np
        if init is not None:
            checks.check_is_params(init, "init")
            init = Params(*((jnp if has_tracer(a) else np).asarray(a, float) for a in init))
        with np.errstate(over="ignore"):
            l2, l1, shift = (
                appended(xp.broadcast_to(a, (d,)).astype(dtype), 0) for a in (l2, l1, data.shift)
            )
            guess = self.coordinates.theta(init).astype(dtype)
        eps = np.finfo(min(data.dtype, dtype) if data.traced else FLOAT64).eps
        values = zip((self.tol, self.max_iter, eps, False), (dtype, np.int32, dtype, bool))
        limits = Limits(*(xp.asarray(value, kind)[()] for value, kind in values))
        return Request(plan, l2, l1, shift, guess, xp.zeros(d + 1, bool), limits)

    def result(self, solution: Solution, l2: Matrix, l1: Matrix) -> Fit:
        """In the user's units. Leading axes are kept."""
        xp, status = namespace(solution.theta), solution.status
        theta = solution.theta if self.data.traced else solution.theta.astype(FLOAT64)
        with np.errstate(all="ignore"):
            w, b = self.coordinates.params(theta, solution.problem.present[..., 0])
        # A factor, so that the derivatives of a failed fit are NaN too.
        spoil = xp.where(status >= Status.SEPARATED, np.nan, 1).astype(theta.dtype)
        params = Params(w * spoil[..., None, None], b * spoil[..., None])
        if self.data.traced:
            params = jax.tree.map(lambda a: a.astype(min(self.data.dtype, a.dtype)), params)
        l2, l1, bias = (xp.full(status.shape + np.shape(a), a) for a in (l2, l1, self.bias))
        outcome = solution.objective * spoil, solution.proof.gap * spoil
        return Fit(params, *outcome, xp.asarray(status), xp.asarray(solution.n_iter), l2, l1, bias)

    def narrowed(self, fit: Fit, solution: Solution) -> Fit:
        """float32 parameters for float32 data, unless that would move logits or undo the proof."""
        if self.data.dtype == FLOAT64:
            return fit
        weights = np.abs(fit.params.w.swapaxes(-1, -2))
        sizes = solution.problem.scale[..., None, :-1].astype(FLOAT64) + np.abs(self.data.shift)
        gap = with_rounding(fit.gap, solution.proof.sensitivity, float(np.finfo(FLOAT32).eps))
        unproved = (fit.status == Status.CONVERGED) & (gap > self.tol * fit.objective)
        large = (weights * sizes > MOST_FLOAT32_LOGIT) | (weights > np.finfo(FLOAT32).max)
        if large.any() or unproved.any():
            return fit
        return fit._replace(params=Params(*(a.astype(FLOAT32) for a in fit.params)), gap=gap)


def open_task(
    batch: Batch,
    n_classes: int | None,
    options: Options,
    others: object = None,
    l1: object = 0.0,
    n_fits: int = 1,
    resident: bool = False,
    exact: bool = False,
) -> Task:
    """`others` are the call's other arguments, perhaps traced. `resident` forbids streaming.

    Host data is fitted at once, unless `n_fits` of the usual length would repay compiling. A wide
    problem stays on NumPy, for its row space or its working sets under `l1`.
    """
    bias, tol, max_iter, mesh, jit = options
    if resident and batch.y is None:
        raise ValueError("y is missing. This function needs x and y as arrays, not batches.")
    if resident and isinstance(batch.x, np.memmap):
        batch = batch._replace(x=np.asarray(batch.x))
    if not has_tracer(tol, max_iter) and not (tol > 0 and max_iter >= 0):
        raise ValueError("tol must be positive, and max_iter must not be negative.")
    traced = is_traced(None if batch.y is None else batch, others, l1, tol, max_iter)
    data = open_dataset(batch, n_classes, mesh, bias, traced)
    task = Task(data, bool(bias), tol, max_iter, may_compile=jit is None)
    needs_jax = traced or task.data.mesh is not None
    if jit is False and needs_jax:
        raise ValueError("jit=False runs on NumPy, which can neither be traced nor use a mesh.")
    steps = COLD_STEPS + (n_fits - 1) * WARM_STEPS
    if jit is None:
        jit = needs_jax or isinstance(batch.x, jax.Array)
        jit = jit or (not (task.screens(l1) or task.is_wide) and task.repays_compiling(steps))
    return task.compiled(exact) if jit else task
