"""Running solves on a data set: precision, the user's units, a second attempt, and errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jax_linclass.core.losses import n_logits
from jax_linclass.core.model import Params
from jax_linclass.data import checks, devices, staging, streams
from jax_linclass.data.checks import Batch
from jax_linclass.data.compiling import compiled, quiet_blas
from jax_linclass.data.dataset import Dataset, open_dataset
from jax_linclass.data.rows import Resident, Rows
from jax_linclass.data.tracing import exact_arithmetic, has_tracer, is_traced, to_host, widest_float
from jax_linclass.solver import solve
from jax_linclass.solver.attempts import Attempt, most_steps, next_attempt
from jax_linclass.solver.curvature import Curvature
from jax_linclass.solver.iteration import Limits, State
from jax_linclass.solver.plan import careful_plan, choose_plan
from jax_linclass.solver.problem import ABSENT_BIAS, Problem
from jax_linclass.solver.proof import with_rounding
from jax_linclass.solver.result import ConvergenceError, Fit, SeparationError, Status
from jax_linclass.solver.solve import Request, Solution

DEFAULT_TOL = 1e-7
DEFAULT_MAX_ITER = 2000
TINY_WORK = 50_000  # padded rows times parameters, below which compiling is all the cost

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


@dataclass
class Fitter:
    """Fits one data set, as often as needed, staging it on the device only once."""

    data: Dataset
    bias: bool = True
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER
    report: Callable[[Fit], None] | None = None  # is shown each step
    reuse_curvature: bool = False
    _curvature: tuple[tuple, Curvature] | None = None

    def __post_init__(self) -> None:
        if not has_tracer(self.tol, self.max_iter) and not (self.tol > 0 and self.max_iter >= 0):
            raise ValueError("tol must be positive, and max_iter must not be negative.")

    def fit(self, l2: Any, l1: Any, init: Params | None = None, weights: Any = None) -> Fit:
        """The optimum, or the error that says why not. `weights` replace the data's own."""
        l2, l1 = self.penalties(l2, l1)
        if self.data.traced:
            dtype = widest_float() if self._has_float64() else FLOAT32
            request = self.request(l2, l1, init, dtype)
            with jax.default_matmul_precision("highest"):
                solution = solve.solve_differentiably(self.rows(dtype, weights), request)
                fit, dtype = self.result(solution, l2, l1), min(self.data.dtype, dtype)
                return fit._replace(params=Params(*(a.astype(dtype) for a in fit.params)))
        fit, direction = self.attempt(l2, l1, init, weights)
        if fit.status == Status.INVALID_INPUT:
            self.data.find_bad_value()
        if fit.status == Status.SEPARATED:
            order = np.argsort(-direction, kind="stable")
            raise SeparationError(
                order[direction[order] > 1e-3 * direction.max()].tolist(), self.data.names
            )
        if fit.status > Status.SEPARATED:
            raise ValueError(Status(int(fit.status)).message)
        if fit.status != Status.CONVERGED:
            raise ConvergenceError(fit)
        return fit

    def attempt(self, l2: Any, l1: Any, init: Params | None, weights: Any) -> tuple[Fit, Any]:
        """The fast plan and then, while there is no proof, more precise and more careful ones.

        Returns the fit and, if the classes are separated, each column's part in that.
        """
        widest = FLOAT64 if self._has_float64() else self.data.dtype
        request = self.request(l2, l1, init, self.precision(l2, l1))
        precise = Attempt(self.request(l2, l1, None, widest).plan, widest, patient=True)
        careful = precise._replace(
            plan=careful_plan(precise.plan, self.data.n_features, self.data.layout.block_rows)
        )
        attempt: Attempt | None = Attempt(request.plan, request.guess.dtype, patient=False)
        spent, guess, frozen, diagnosis = 0, request.guess, request.frozen, solve.Diagnosis()
        while attempt is not None:
            plan, dtype, patient = attempt
            request = self.request(l2, l1, None, dtype)
            max_iter = np.array(min(self.max_iter - spent, most_steps(attempt, careful)), np.int32)
            limits = request.limits._replace(max_iter=max_iter, patient=np.array(patient))
            request = request._replace(
                plan=plan, guess=guess.astype(dtype), frozen=frozen, limits=limits
            )
            with exact_arithmetic(dtype == FLOAT64), quiet_blas():
                rows = self.rows(dtype, weights)
                solution = self._solve(rows, request, spent)
                if plan.unpenalised:
                    solution, diagnosis = solve.diagnose(rows, solution, diagnosis, self._staged)
            spent += int(solution.n_iter)
            if solution.status == Status.INVALID_INPUT:
                self.data.find_bad_value()
            else:
                guess, frozen = solution.theta, diagnosis.frozen(frozen)
            attempt = next_attempt(attempt, solution, diagnosis.dropped, precise, careful)
            if spent >= self.max_iter and not diagnosis.dropped:
                break
        if frozen.any():
            with exact_arithmetic(dtype == FLOAT64), quiet_blas():
                solution = self._staged(solve.shortest)(rows, solution, diagnosis.redundancy)
        solution = solution._replace(n_iter=np.array(spent, np.int32))
        return self.narrowed(self.result(solution, l2, l1), solution), diagnosis.direction

    def in_doubt(self, solution: Solution) -> Any:
        overflow = (solution.status == Status.INVALID_INPUT) & (solution.theta.dtype != FLOAT64)
        return solution.stopped_short | overflow

    def precision(self, l2: Any, l1: Any) -> np.dtype:
        """float32 is used for float32 data where it saves time and the optimum surely exists."""
        if self.data.dtype == FLOAT64 or not self._has_float64():
            return self.data.dtype
        small = self.data.n_rows * self.data.n_features < 2**18
        return FLOAT64 if small or np.any(l2 + l1 == 0) else FLOAT32

    def penalties(self, l2: Any, l1: Any) -> tuple[Any, Any]:
        d = self.data.n_features
        return checks.as_penalty("l2", l2, d), checks.as_penalty("l1", l1, d)

    def rows(self, dtype: np.dtype, weights: Any = None) -> Rows:
        rows = self.data.rows(dtype)
        return rows if weights is None else self.reweighted(rows, weights)

    def reweighted(self, rows: Rows, weights: Any) -> Resident:
        assert isinstance(rows, Resident)
        weights = staging.pad(weights, self.data.block_shape(), rows.blocks.weight.dtype)
        blocks = rows.blocks._replace(weight=devices.share_out(weights, self.data.mesh))
        return replace(rows, blocks=blocks)

    def request(self, l2: Any, l1: Any, init: Params | None, dtype: np.dtype) -> Request:
        has_l1 = has_tracer(l1) or bool(l1.any())
        xp, d = jnp if has_tracer(l2, l1, self.data.shift) else np, self.data.n_features
        known = np.zeros(d) + sum(0 if has_tracer(p) else p for p in (l2, l1))
        n_unpenalised = int(np.sum(known == 0))
        unknown = has_tracer(l2, l1) and n_unpenalised
        plan = choose_plan(self.data, dtype, self.bias, has_l1, None if unknown else n_unpenalised)
        with np.errstate(over="ignore"):
            l2, l1, shift = (
                xp.append(xp.broadcast_to(p, (d,)), 0).astype(dtype)
                for p in (l2, l1, self.data.shift)
            )
            guess = self.to_theta(init).astype(dtype)
        xp = jnp if has_tracer(self.tol, self.max_iter) else np
        eps = np.finfo(min(self.data.dtype, dtype) if self.data.traced else FLOAT64).eps
        tol, max_iter = xp.asarray(self.tol, dtype), xp.asarray(self.max_iter, np.int32)
        limits = Limits(tol, max_iter, np.array(eps, dtype), patient=np.array(False))
        return Request(plan, l2, l1, shift, guess, np.zeros(d + 1, bool), limits)

    def result(self, solution: Solution, l2: Any, l1: Any) -> Fit:
        """From theta, on shifted columns, to the user's parameters. Leading axes are kept."""
        xp = jnp if self.data.traced else np
        theta = solution.theta if self.data.traced else solution.theta.astype(FLOAT64)
        w, b = theta[..., :-1], theta[..., -1]
        shift = xp.asarray(self.data.shift, theta.dtype)
        present = solution.problem.prior > 0
        with np.errstate(all="ignore"):
            if self.data.n_classes == 2:
                b = b - w @ shift
            else:
                b = xp.where(present, b - w @ shift, 0)
                mean = b.sum(-1, keepdims=True) / present.sum(-1, keepdims=True).astype(b.dtype)
                b = xp.where(present, b - mean, ABSENT_BIAS)
        # A factor, so that the derivatives of a failed fit are NaN too.
        spoil = xp.where(solution.status >= Status.SEPARATED, np.nan, 1).astype(theta.dtype)
        w = w.swapaxes(-1, -2) * spoil[..., None, None]
        params = Params(w.copy(), b * spoil[..., None])
        lanes = solution.status.shape
        l2, l1, bias = (xp.broadcast_to(a, lanes + np.shape(a)).copy() for a in (l2, l1, self.bias))
        objective, gap = solution.objective * spoil, solution.proof.gap * spoil
        return Fit(params, objective, gap, solution.status, solution.n_iter, l2, l1, bias)

    def narrowed(self, fit: Fit, solution: Solution) -> Fit:
        """float32 parameters for float32 data, unless rounding them would move the logits."""
        if self.data.dtype == FLOAT64:
            return fit
        size = np.abs(fit.params.w.swapaxes(-1, -2))
        reach = solution.problem.scale[..., None, :-1].astype(FLOAT64) + np.abs(self.data.shift)
        gap = with_rounding(fit.gap, solution.proof.sensitivity, float(np.finfo(FLOAT32).eps))
        unproved = (fit.status == Status.CONVERGED) & (gap > self.tol * fit.objective)
        if np.any(size * reach > 100) or np.any(size > np.finfo(FLOAT32).max) or unproved.any():
            return fit
        return fit._replace(params=Params(*(a.astype(FLOAT32) for a in fit.params)), gap=gap)

    def _has_float64(self) -> bool:
        return devices.platform(self.data.mesh) != "tpu"

    def to_theta(self, init: Params | None) -> Any:
        """The user's parameters on shifted columns, with NaN where they say nothing."""
        d, k = self.data.n_features, n_logits(self.data.n_classes)
        if init is None:
            return np.full((k, d + 1), np.nan)
        if (np.shape(init.w), np.shape(init.b)) != ((d, k), (k,)):
            raise ValueError(
                f"init must have w {(d, k)} and b {(k,)}, not {np.shape(init.w)} and "
                f"{np.shape(init.b)}."
            )
        xp: Any = jnp if has_tracer(init, self.data.shift) else np
        w, b = (xp.asarray(a, float) for a in init)
        bias = xp.where(b == ABSENT_BIAS, np.nan, b + self.data.shift @ w)
        return xp.concatenate([w.T, bias[:, None]], axis=1)

    def _solve(self, rows: Rows, request: Request, spent: int) -> Solution:
        def report(state: State, problem: Problem) -> None:
            assert self.report is not None
            solution = to_host(solve.solution_at(state, problem, 0))
            solution = solution._replace(n_iter=solution.n_iter + spent)
            self.report(self.result(solution, request.l2[:-1], request.l1[:-1]))

        kept, curvature = (request.plan, request.guess.dtype), None
        reuse = self.reuse_curvature and request.plan.kind != "exact"
        if reuse:
            if self._curvature is None or self._curvature[0] != kept:
                self._curvature = kept, self.program(solve.starting_curvature)(rows, request)
            curvature = self._curvature[1]
        found = self.program(solve.solve, "keep_curvature", "report")(
            rows, request, curvature, keep_curvature=reuse, report=self.report and report
        )
        solution = to_host(found._replace(curvature=None))
        if reuse and solution.status == Status.CONVERGED:
            self._curvature = kept, found.curvature
        return solution

    def _staged(self, stage: Callable) -> Callable:
        return lambda rows, *args: to_host(self.program(stage)(rows, *jax.device_put(args)))

    def program(self, fn: Callable, *static: str, tiny: bool = True) -> Callable:
        """`fn` compiled whole, unless Python must run between passes to read or to report."""
        if self.data.streamed or self.report is not None:
            return fn
        work = (
            np.prod(self.data.block_shape()) * self.data.n_features * n_logits(self.data.n_classes)
        )
        return compiled(
            fn, devices.platform(self.data.mesh), tiny and bool(work <= TINY_WORK), *static
        )


def open_fitter(
    batch: Batch,
    n_classes: int | None,
    others: Any,
    *,
    resident: bool = False,
    exact: bool = False,
    bias: bool = True,
    mesh: Mesh | None = None,
    **settings: Any,
) -> Fitter:
    """`others` are the call's other arguments, perhaps traced. `resident` forbids streaming."""
    if resident and batch.y is None:
        raise ValueError("y is missing. This function needs x and y as arrays, not batches.")
    if resident and streams.is_mapped(batch.x):
        batch = batch._replace(x=np.asarray(batch.x))
    traced = is_traced(None if batch.y is None else batch, others, settings)
    return Fitter(open_dataset(batch, n_classes, mesh, bias, traced, exact), bool(bias), **settings)


def limited(request: Request, max_iter: Any) -> Request:
    max_iter = np.asarray(max_iter, np.int32)
    return request._replace(limits=request.limits._replace(max_iter=max_iter))
