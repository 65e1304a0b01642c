"""A sweep of penalties and many labels on the probe data, and a bootstrap, against scikit-learn."""

import time
import warnings
from functools import partial

import jax
import numpy as np
import workloads
from peers import THREADS
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from workloads import ARRIVED, Workload, judge, timed

import jax_linclass as lc


def peers_path(work: Workload, grid: np.ndarray, ours: lc.Params, solver: str) -> float:
    """Its seconds with warm starts, at the loosest of its tolerances that arrives at each point."""
    x, y, *_ = work
    peer, total = LogisticRegression(solver=solver, warm_start=True, max_iter=1000), 0.0
    with threadpool_limits(THREADS[0]), warnings.catch_warnings(action="ignore"):
        for l2, w, b in zip(grid, *ours):
            start, objective = vars(peer).copy(), judge(work._replace(l2=l2))
            for tol in 10.0 ** -np.arange(4, 12):  # failed attempts cost the peer nothing
                vars(peer).clear()
                vars(peer).update(start, C=1 / (l2 * len(y)), tol=tol)
                spent, _ = timed(partial(peer.fit, x if tol > 1e-9 else np.float64(x), y))
                excess = objective(peer.coef_.T, peer.intercept_) / objective(w, b) - 1
                if excess <= ARRIVED:
                    break
            assert excess > -ARRIVED, "the peer found a better optimum than ours"
            total += spent
    return total


def sweep(work: Workload) -> None:
    grid = 1 / (np.logspace(-2, 4, 13) * len(work.y))
    seconds, fits = timed(partial(lc.path, work.x, work.y, grid))
    print(f"sweep: {seconds:.2f} s", flush=True)
    total = peers_path(work, grid, fits.params, "newton-cg")
    print(f"  newton-cg: {total:.1f} s; {total / seconds:.1f} times", flush=True)


def label_paths(work: Workload) -> None:
    """Each class against the rest, at ten penalties. The first label chooses the peer's solver."""
    labels = work.y[:, None] == np.unique(work.y)
    grid = 1 / (np.logspace(-2, 3, 10) * len(labels))
    seconds, fits = timed(partial(lc.path, work.x, labels, grid, multilabel=True))
    print(f"label-paths: {seconds:.2f} s, with {np.sum(fits.status != 0)} unproved", flush=True)

    def peer(label: int, solver: str) -> float:
        ours = lc.Params(*(part[:, label] for part in fits.params))
        return peers_path(work._replace(y=labels[:, label].astype(int)), grid, ours, solver)

    solver = min(("newton-cg", "newton-cholesky", "lbfgs"), key=partial(peer, 0))
    total = sum(peer(label, solver) for label in range(labels.shape[1]))
    print(f"  {solver}: {total:.1f} s; {total / seconds:.1f} times", flush=True)


def multilabel(work: Workload) -> None:
    """Each class against the rest. The peer gets the loosest tolerance that arrives for all."""
    x, labels = work.x, work.y[:, None] == np.unique(work.y)
    seconds, fits = timed(partial(lc.fit_multilabel, x, labels, work.l2))
    print(f"multilabel: {seconds:.2f} s", flush=True)
    judges = [judge(work._replace(y=y.astype(int))) for y in labels.T]
    least = np.array([objective(w, b) for objective, w, b in zip(judges, *fits.params)])
    for threads in THREADS:
        for tol in 10.0 ** -np.arange(4, 9):
            peer = partial(LogisticRegression, C=work.c, solver="newton-cg", tol=tol)
            with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
                total, models = timed(lambda peer=peer: [peer().fit(x, y) for y in labels.T])
            found = [objective(m.coef_.T, m.intercept_) for objective, m in zip(judges, models)]
            if np.max(found / least) - 1 <= ARRIVED:
                print(
                    f"  newton-cg, {threads} thread(s): {total:.1f} s; {total / seconds:.1f} times"
                )
                break


def bootstrap(count: int = 1000) -> None:
    x, y = load_breast_cancer(return_X_y=True)
    x, n = (x - x.mean(axis=0)) / x.std(axis=0), len(y)
    run = partial(lc.bootstrap, jax.random.key(0), x, y, count, 1 / n)
    first, _ = timed(run)
    seconds, fits = timed(run, 5)
    gap = np.max(fits.gap / fits.objective)
    print(f"bootstrap: {seconds:.3f} s (first call {first:.2f} s), gap at most {gap:.0e}")

    samples = [
        Workload(x[rows], y[rows], 1 / n)
        for rows in np.random.default_rng(0).integers(n, size=(count, n))
    ]
    least = [lc.fit(*sample).objective for sample in samples]
    for solver in ("newton-cholesky", "lbfgs"):
        for tol in 10.0 ** -np.arange(3, 10):
            with threadpool_limits(1):  # threads only slow fits this small
                start = time.perf_counter()
                models = [LogisticRegression(solver=solver, tol=tol).fit(s.x, s.y) for s in samples]
                total = time.perf_counter() - start
            found = [judge(s)(m.coef_.T, m.intercept_) for s, m in zip(samples, models)]
            if np.max(np.divide(found, least)) - 1 <= ARRIVED:
                print(
                    f"  {solver}: {total:.2f} s; {total / first:.1f}x, then {total / seconds:.1f}x"
                )
                break


if __name__ == "__main__":
    options = workloads.command_line(__doc__, ["sweep", "multilabel", "label-paths", "bootstrap"])
    if "bootstrap" in options.only:
        bootstrap()
    if "multilabel" in options.only:
        multilabel(workloads.probe(options.data))
    if "label-paths" in options.only:
        label_paths(workloads.probe(options.data))
    if "sweep" in options.only:
        sweep(workloads.probe(options.data))
