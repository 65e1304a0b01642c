"""A path of 100 L1 penalties against adelie, which is glmnet's method in C++.

Set ADELIE_PYTHON to a Python that has adelie. It gets its default tolerance, and then tighter ones
until every point of its path is within 1e-6 of the optimum.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import real_sets
import workloads
from workloads import ARRIVED, Workload, judge, timed

import jax_linclass as lc

N_POINTS = 100


def adelie_runs(work: Workload, fits: lc.Fit) -> Iterator[tuple[float, float, float]]:
    """Each tolerance, its seconds, and how far its worst point is above ours."""
    judges = [judge(work._replace(l2=0.0, l1=l1)) for l1 in fits.l1]
    ours = np.array([objective(w, b) for objective, w, b in zip(judges, *fits.params)])
    script = Path(__file__).with_name("adelie_path.py")
    with tempfile.TemporaryDirectory() as folder:
        problem, result = Path(folder, "problem.npz"), Path(folder, "result.npz")
        np.savez(problem, x=work.x, y=work.y, grid=fits.l1)
        for tol in 10.0 ** -np.arange(7, 15):
            command = [os.environ["ADELIE_PYTHON"], script, problem, result, str(tol)]
            subprocess.run(command, check=True)
            with np.load(result) as run:
                points = zip(judges, run["w"], run["b"], strict=True)
                theirs = [objective(w[:, None], b) for objective, w, b in points]
                yield tol, float(run["seconds"]), np.max(theirs / ours) - 1


def race(name: str, work: Workload) -> None:
    strongest, *_, weakest = lc.path(work.x, work.y, l1="auto").l1
    grid = np.geomspace(strongest, weakest, N_POINTS)
    seconds, fits = timed(partial(lc.path, work.x, work.y, l1=grid), 5)
    print(f"{name}: {seconds:.3f} s in {fits.n_iter.sum()} steps", flush=True)
    for tol, peer, excess in adelie_runs(work, fits):
        print(f"  adelie at {tol:.0e}: {peer:.3f} s, {peer / seconds:.2f}x, {excess:.0e} above")
        if excess <= ARRIVED:
            break


if __name__ == "__main__":
    options = workloads.command_line(__doc__, ["sonar", "spambase", "coffee"])
    for source in options.only:
        for name, work in real_sets.problems(source, options.data).items():
            race(name, work)
