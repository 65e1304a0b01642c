"""What small problems cost: the first fit on iris, later fits, and the whole `train` command."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import workloads
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from workloads import timed

import jax_linclass as lc

FIRST_FIT = """
import time, jax_linclass as lc
from sklearn.datasets import load_iris
x, y = load_iris(return_X_y=True)
start = time.perf_counter()
lc.fit(x, y, l2=1 / 150)
print(time.perf_counter() - start)
"""


def main() -> None:
    options = workloads.command_line(__doc__)
    firsts = [float(subprocess.check_output([sys.executable, "-c", FIRST_FIT])) for _ in range(5)]
    print(f"first fit on iris: {np.median(firsts):.2f} s")
    x, y = load_iris(return_X_y=True)
    print(f"later fits: {1e3 * timed(partial(lc.fit, x, y, 1 / 150), 200)[0]:.2f} ms")
    with threadpool_limits(1):
        for solver in ("lbfgs", "newton-cholesky"):
            seconds, _ = timed(
                partial(LogisticRegression(solver=solver, max_iter=1000).fit, x, y), 100
            )
            print(f"  sklearn {solver}: {1e3 * seconds:.2f} ms")

    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "jax_linclass",
            "train",
            options.data / "tables/penguins.csv",
        ]
        command += ["--target", "species", "--out", f"{folder}/model"]
        run = partial(subprocess.check_output, command, env=os.environ | {"XDG_CACHE_HOME": folder})
        print(f"train on penguins: {timed(run)[0]:.2f} s at first, then {timed(run, 5)[0]:.2f} s")


if __name__ == "__main__":
    main()
