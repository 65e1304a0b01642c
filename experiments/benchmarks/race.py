"""Time to the optimum: `fit` against the fastest peer, with the objective plotted against time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import peers
import workloads
from matplotlib.figure import Figure
from workloads import ARRIVED, Workload, in_fresh_process, judge, timed

import jax_linclass as lc

CAP_SECONDS = 120
L1_CAP_SECONDS = 60  # those peers start again for each tolerance, which takes several times this


def lasso(load: Callable) -> Callable[[Path], Workload]:
    """L1 in place of L2, with the same C."""

    def loaded(folder: Path) -> Workload:
        x, y, l2, _ = load(folder)
        return Workload(x, y, l1=l2)

    return loaded


def halves(load: Callable, c: float) -> Callable[[Path], Workload]:
    """The first half of the classes against the second."""

    def loaded(folder: Path) -> Workload:
        x, y, *_ = load(folder)
        return workloads.with_c(x, y > y.max() / 2, c)

    return loaded


TABLES = [
    (3000, 10, 3),
    (5000, 100, 4),
    (10000, 30, 7),
    (20000, 60, 5),
    (60000, 15, 3),
    (60000, 200, 7),
    (1000, 5000, 2),
]
PROBLEMS = {
    **workloads.REAL,
    **{"table-{}x{}x{}".format(*t): lambda _, t=t: workloads.table(*t) for t in TABLES},
    "fashion-binary": halves(workloads.fashion, 1),
    "news-binary": halves(workloads.news, 1),
    "counts-binary": halves(workloads.counts, 1),
    "independent": lambda _: workloads.independent(20000, 2000),
    "adult-l1": lasso(workloads.adult),
    "news-binary-l1": lasso(halves(workloads.news, 10)),
    "news-l1": lasso(workloads.news),
}


def stopped_early(work: Workload, max_iter: int) -> lc.Fit:
    try:
        return lc.fit(*work, max_iter=max_iter)
    except lc.ConvergenceError as error:
        return error.result


def first_call(work: Workload) -> tuple[float, lc.Fit]:
    return timed(partial(lc.fit, *work))


def run_all(work: Workload, cap: float, pattern: str) -> tuple[list[float], float, list[peers.Run]]:
    """Later calls' seconds, by default and compiled; the optimum; and the runs.

    Ours ends at the first call in a fresh process, with default settings.
    """
    first, result = in_fresh_process(first_call, work)
    objective, repeats = judge(work), 1 if first > 2 else 5
    tight = lc.fit(work.x.astype(np.float64), *work[1:], init=result.params, tol=1e-8)
    optimum = objective(*tight.params)
    budgets = sorted({int(result.n_iter * share) for share in (0.1, 0.25, 0.5)})
    points = [timed(partial(stopped_early, work, n)) for n in budgets]
    compiled = partial(lc.fit, *work, jit=True)
    compiled()
    later = [timed(call, repeats)[0] for call in (partial(lc.fit, *work), compiled)]
    others = peers.race(work, optimum, cap, pattern)
    # Before and after the peers, since a machine's speed drifts.
    firsts = [first, *(in_fresh_process(first_call, work)[0] for _ in range(1 + (first < 2)))]
    points.append((float(np.median(firsts)), result))
    excess = [objective(*fit.params) / optimum - 1 for _, fit in points]
    ours = peers.Run("jax_linclass, first call", [t for t, _ in points], excess)
    return later, optimum, [ours, *others]


def plot(results: dict[str, list[peers.Run]], path: Path) -> None:
    columns = min(len(results), 3)
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(4 * columns, 3 * rows), layout="constrained")
    for place, (name, (ours, *others)) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=name, xlabel="seconds")
        for run in [ours, *others]:
            style = {"color": "black", "marker": "o"} if run is ours else {"marker": "."}
            axes.loglog(run.seconds, np.maximum(run.excess, 1e-9), label=run.name, **style)
        axes.axhline(ARRIVED, color="grey", linestyle=":")
        axes.set_ylabel("objective / optimum - 1")
        axes.legend(fontsize=7)
    figure.savefig(path, dpi=90)


def main() -> None:
    options, results = workloads.command_line(__doc__, PROBLEMS), {}
    for name in options.only:
        work = PROBLEMS[name](options.data)
        cap = L1_CAP_SECONDS if work.l1 else CAP_SECONDS
        later, optimum, results[name] = run_all(work, cap, options.peers)
        ours, *others = results[name]
        print(
            f"{name} {work.x.shape}: optimum {optimum:.10f}, "
            f"later calls {later[0]:.4f} s, or {later[1]:.4f} s compiled"
        )
        for run in results[name]:
            print(f"  {run.name:34} {run.seconds[-1]:8.4f} s, {run.excess[-1]:8.1e} above")
        if min(min(run.excess) for run in others) < -ARRIVED / 10:
            raise RuntimeError("A peer went below what was taken for the optimum.")
        best = min(run.arrival for run in others)
        if best < np.inf:
            print(f"  {best / ours.arrival:.1f} times sooner than the fastest peer", flush=True)
        else:
            print(f"  no peer arrived: over {cap / ours.arrival:.1f} times", flush=True)
        plot(results, options.out / "race.png")


if __name__ == "__main__":
    main()
