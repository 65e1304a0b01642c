"""`fit` against the fastest peer on two dozen real data sets, each raw and scaled.

With PENALTY=l1 in the environment, the same penalties are on |w|.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import peers
import real_sets
import workloads
from matplotlib.figure import Figure
from workloads import ARRIVED, Workload, judge, timed

import jax_linclass as lc

CAP_SECONDS = 8


def race(work: Workload, pattern: str) -> tuple[float, float]:
    """Our seconds to the optimum, and the fastest peer's, which are infinite if none arrives."""
    fit, objective = partial(lc.fit, *work), judge(work)
    ours, result = timed(fit)
    ours = timed(fit, 9 if ours < 0.1 else 3)[0] if ours < 1 else ours
    # The peers under L1 cannot be interrupted, and some run for over a quarter of an hour.
    run_peers = peers.race if work.l1 else peers.race_in_process
    runs = run_peers(work, objective(*result.params), CAP_SECONDS, pattern)
    if any(min(run.excess) < -ARRIVED / 10 for run in runs):
        raise RuntimeError("A peer went below what was proved to be the optimum.")
    return ours, min((run.arrival for run in runs), default=np.inf)


def plot_profile(seconds: np.ndarray, path: Path) -> None:
    """A performance profile (Dolan and Moré, 2002), from each problem's two times."""
    factors, ticks = np.geomspace(1, 20, 500), [1, 2, 5, 10, 20]
    figure = Figure((6.5, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="time allowed, as a multiple of the winner's")
    slowdowns = seconds / seconds.min(axis=1, keepdims=True)
    names = {"jax_linclass": "black", "the fastest of scikit-learn and glum": "tab:orange"}
    for slowdown, (name, colour) in zip(slowdowns.T, names.items()):
        solved = 100 * np.mean(slowdown <= factors[:, None], axis=1)
        axes.step(factors, solved, where="post", label=name, color=colour, linewidth=2)
    axes.set(
        xscale="log", xlim=(1, 20), ylim=(0, 103), ylabel=f"% of {len(seconds)} problems solved"
    )
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    options, results = workloads.command_line(__doc__, real_sets.SOURCES), []
    for source in options.only:
        for name, work in real_sets.problems(source, options.data).items():
            if os.environ.get("PENALTY") == "l1":
                work = work._replace(l2=0.0, l1=work.l2)
            ours, peer = race(work, options.peers)
            results.append((ours, peer))
            shape = f"{work.x.shape}, {work.y.max() + 1} classes"
            print(
                f"{name:20} {shape:28} {ours:7.4f} s {peer:7.4f} s {peer / ours:6.2f}x", flush=True
            )
    leads = np.array([peer / ours for ours, peer in results if peer < np.inf])
    print(f"geometric mean {np.exp(np.log(leads).mean()):.2f}x, least {leads.min():.2f}x")
    print(f"behind on {np.sum(leads < 1)} of the {len(leads)} on which a peer arrived")
    plot_profile(np.array(results), options.out / "profile.png")


if __name__ == "__main__":
    main()
