"""Other libraries at their best: each is stopped the moment that it reaches the optimum."""

import contextlib
import multiprocessing
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._linear_loss import LinearModelLoss
from threadpoolctl import threadpool_limits
from workloads import ARRIVED, Workload, judge, timed

# The method that each solver calls with every new iterate.
ITERATES = {
    "newton-cholesky": "gradient_hessian",
    "newton-cg": "gradient_hessian_product",
    "lbfgs": "loss_gradient",
}
MOST_CHOLESKY_PARAMETERS = 2500  # beyond this one iteration outlasts a whole newton-cg fit
CORES = os.cpu_count()
THREADS = [{"blas": CORES, "openmp": 1}, {"blas": CORES, "openmp": CORES}, {"blas": 1, "openmp": 1}]


class Run(NamedTuple):
    name: str
    seconds: list[float]
    excess: list[float]  # objective / optimum - 1

    @property
    def arrival(self) -> float:
        return self.seconds[-1] if self.excess and self.excess[-1] <= ARRIVED else np.inf


class _StopError(Exception):
    pass


def race(work: Workload, optimum: float, cap: float, pattern: str = "") -> list[Run]:
    """Every peer that solves this problem. None runs much longer than the fastest so far."""
    runs = []
    for name, peer in _peers(work):
        if not re.search(pattern, name):
            continue
        # A process of its own, because some peers cannot be interrupted.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                runs.append(
                    pool.apply_async(_run, (name, peer, work, optimum, cap)).get(40 + 4 * cap)
                )
            except multiprocessing.TimeoutError:
                print(f"  {name} gave no answer in {40 + 4 * cap:.0f} s")
                continue
        cap = min(cap, runs[-1].arrival)
    return runs


def race_in_process(work: Workload, optimum: float, cap: float, pattern: str = "") -> list[Run]:
    """The same for small problems, where starting processes would take most of the time."""
    runs = []
    for name, peer in sorted(
        _peers(work), key=lambda pair: pair[0] == "glum"
    ):  # it cannot be cut short
        if re.search(pattern, name):
            runs.append(_run(name, peer, work, optimum, cap))
            cap = min(cap, runs[-1].arrival)
    return runs


def _run(name: str, peer: Callable, work: Workload, optimum: float, cap: float) -> Run:
    objective = judge(work)
    with warnings.catch_warnings(action="ignore"):
        return peer(work, lambda w, b: objective(w, b) / optimum - 1, cap)._replace(name=name)


def _peers(work: Workload) -> Iterator[tuple[str, Callable[..., Run]]]:
    n_classes, is_sparse = work.y.max() + 1, sparse.issparse(work.x)
    if n_classes == 2 and not is_sparse:  # glum's Hessian is dense
        yield "glum", partial(_by_tolerance, _glum)
    if work.l1:
        if n_classes == 2:  # neither fits softmax
            for constant in (10, 1000):
                yield f"liblinear {constant}", partial(_by_tolerance, partial(_liblinear, constant))
            yield "skglm", partial(_by_tolerance, _skglm)
        yield "sklearn saga", _by_epochs
        return
    parameters = work.x.shape[1] * (1 if n_classes == 2 else n_classes)
    for solver in ITERATES:
        if solver != "newton-cholesky" or parameters <= MOST_CHOLESKY_PARAMETERS:
            for dtype in dict.fromkeys([work.x.dtype.name, "float64"]):
                yield f"sklearn {solver} {dtype}", partial(_best_threads, solver, dtype)


def _best_threads(solver: str, dtype: str, work: Workload, excess: Callable, cap: float) -> Run:
    """Short trials pick the thread counts. A run that arrives within one is repeated."""
    work = work._replace(x=work.x.astype(dtype))
    trials = [_watched(solver, work, threads, excess, min(cap, 3)) for threads in THREADS]
    steps = min(len(trial.seconds) for trial in trials)
    best = min(range(len(THREADS)), key=lambda i: trials[i].seconds[steps - 1])
    if cap <= 3 and trials[best].arrival == np.inf:
        return trials[best]
    runs = [_watched(solver, work, THREADS[best], excess, cap)]
    while runs[0].arrival < 3 and len(runs) < 3:
        runs.append(_watched(solver, work, THREADS[best], excess, cap))
    return sorted(runs, key=lambda run: run.arrival)[len(runs) // 2]


def _watched(solver: str, work: Workload, threads: dict, excess: Callable, cap: float) -> Run:
    """One fit, with the clock stopped while its iterates are judged."""
    run, original = Run("", [], []), getattr(LinearModelLoss, ITERATES[solver])
    k = 1 if work.y.max() == 1 else work.y.max() + 1

    def watch(self: Any, coef: np.ndarray, *args: Any, **options: Any) -> Any:
        nonlocal start
        now = time.perf_counter()
        if not run.seconds or now - start > 1.02 * run.seconds[-1]:
            theta = coef.reshape((k, -1), order="F")
            run.seconds.append(now - start)
            run.excess.append(excess(theta[:, :-1].T, theta[:, -1]))
            if run.excess[-1] <= ARRIVED or now - start > cap:
                raise _StopError
        start += time.perf_counter() - now
        return original(self, coef, *args, **options)

    # newton-cholesky may fall back on lbfgs, whose iterates it would not show.
    max_iter = 100 if solver == "newton-cholesky" else 100_000
    model = LogisticRegression(C=work.c, solver=solver, tol=1e-14, max_iter=max_iter)
    with threadpool_limits(threads), mock.patch.object(LinearModelLoss, ITERATES[solver], watch):
        start = time.perf_counter()
        with contextlib.suppress(_StopError):
            model.fit(work.x, work.y)
            run.seconds.append(time.perf_counter() - start)
            run.excess.append(excess(model.coef_.T, model.intercept_))
    return run


def _by_tolerance(make: Callable, work: Workload, excess: Callable, cap: float) -> Run:
    """Fits from scratch at ever tighter tolerances. Only the first that arrives is counted."""
    run = Run("", [], [])
    make(work, 1e-3).fit(work.x[::50], work.y[::50])  # skglm compiles on its first call
    for tol in 10.0 ** -np.arange(1, 12):
        seconds, model = timed(partial(make(work, tol).fit, work.x, work.y))
        run.excess.append(_excess_of(model, excess))
        if run.excess[-1] <= ARRIVED and seconds < 10:
            for threads in THREADS:
                with threadpool_limits(threads):
                    seconds = min(seconds, timed(partial(model.fit, work.x, work.y), 3)[0])
        run.seconds.append(seconds)
        if run.excess[-1] <= ARRIVED or seconds > cap:
            break
    return run


def _by_epochs(work: Workload, excess: Callable, cap: float) -> Run:
    run, epochs = Run("", [], []), 1
    while not run.seconds or (run.excess[-1] > ARRIVED and run.seconds[-1] < cap):
        saga = LogisticRegression(C=work.c, l1_ratio=1, solver="saga", tol=0, max_iter=epochs)
        run.seconds.append(timed(partial(saga.set_params(random_state=0).fit, work.x, work.y))[0])
        run.excess.append(_excess_of(saga, excess))
        epochs *= 2
    return run


def _excess_of(model: Any, excess: Callable) -> float:
    return excess(np.atleast_2d(model.coef_).T, np.ravel(model.intercept_))


def _glum(work: Workload, tol: float) -> Any:
    from glum import GeneralizedLinearRegressor

    alpha, ratio = work.l1 + work.l2, float(work.l1 > 0)
    return GeneralizedLinearRegressor(
        family="binomial", alpha=alpha, l1_ratio=ratio, gradient_tol=tol
    )


def _skglm(work: Workload, tol: float) -> Any:
    from skglm import SparseLogisticRegression

    return SparseLogisticRegression(alpha=work.l1, tol=tol, max_iter=100)


def _liblinear(constant: float, work: Workload, tol: float) -> Any:
    # liblinear penalises the bias. A large constant column makes that negligible, but is slower.
    return LogisticRegression(
        C=work.c, l1_ratio=1, solver="liblinear", tol=tol, intercept_scaling=constant, max_iter=1000
    )
