"""The benchmark problems, read from a data folder. docs/figures.md says where the data is from."""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer

ARRIVED = 1e-6  # the relative distance from the least objective that counts as the optimum


class Workload(NamedTuple):
    x: Any
    y: np.ndarray
    l2: float = 0.0
    l1: float = 0.0

    @property
    def c(self) -> float:
        """The penalty as scikit-learn writes it."""
        return 1 / ((self.l2 + self.l1) * len(self.y))


def judge(work: Workload) -> Callable[[Any, Any], float]:
    """The objective of `w` (d, k) and `b` (k,), in float64, by NumPy and SciPy alone."""
    x = work.x.astype(np.float64, copy=False)

    def objective(w: Any, b: Any) -> float:
        w = np.asarray(w, np.float64)
        z = x @ w + np.asarray(b, np.float64)
        log_p = log_softmax(np.c_[0 * z, z] if z.shape[1] == 1 else z, axis=1)
        penalty = work.l2 * np.sum(w * w) / 2 + work.l1 * np.abs(w).sum()
        return float(penalty - np.take_along_axis(log_p, work.y[:, None], axis=1).mean())

    return objective


def with_c(x: Any, labels: Any, c: float) -> Workload:
    return Workload(x, np.unique(labels, return_inverse=True)[1], l2=1 / (c * len(labels)))


def fashion(folder: Path) -> Workload:
    with np.load(folder / "fashion.npz") as saved:
        return with_c(saved["x"] / np.float32(255), saved["y"], 1)


def probe(folder: Path) -> Workload:
    with np.load(folder / "probe.npz") as saved:
        return with_c(np.float32(saved["x"]), saved["y"], 100)


def letter(folder: Path) -> Workload:
    table = pd.read_csv(folder / "tables/letter.csv.gz")
    return with_c(_dummies(table.drop(columns="lettr")), table["lettr"], 1)


def adult(folder: Path) -> Workload:
    table = pd.read_csv(folder / "tables/adult.csv.gz")
    return with_c(_dummies(table.drop(columns="income")), table["income"], 1)


def flights(folder: Path) -> Workload:
    table = pd.read_csv(folder / "tables/flights.csv.gz", dtype={"month": "category"})
    table = table[table["arr_delay"].notna()]
    known = ["day", "sched_dep_time", "sched_arr_time", "distance"]
    known += ["month", "carrier", "origin", "dest"]
    return with_c(_dummies(table[known]), table["arr_delay"] > 15, 1)


def counts(folder: Path) -> Workload:
    return with_c(*load_svmlight_file(folder / "libsvm/news20.svm.gz"), 1)


def news(folder: Path) -> Workload:
    x, topics, *_ = counts(folder)
    return with_c(TfidfTransformer(sublinear_tf=True).fit_transform(x).tocsr(), topics, 10)


def independent(rows: int, columns: int) -> Workload:
    """Made-up columns that are alike and unrelated, so that curvature has nothing to correct."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    z = x @ rng.normal(size=columns) / np.sqrt(columns)
    return with_c(x, z + rng.logistic(size=rows) > 0, 1)


def table(rows: int, columns: int, classes: int, seed: int = 0) -> Workload:
    """A made-up table: correlated columns of unequal size, a third of them 0 or 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 4)) @ rng.random((4, columns))
    x[:, ::3] = x[:, ::3] > 1
    z = x @ rng.normal(size=(columns, classes)) * 2 / np.sqrt(columns)
    labels = np.argmax(z - z.mean(axis=0) + rng.gumbel(size=z.shape), axis=1)
    return with_c(x * 10 ** rng.uniform(-0.5, 1, columns), labels, 1)


def _dummies(table: pd.DataFrame) -> np.ndarray:
    return np.array(pd.get_dummies(table), np.float64, order="C")


REAL = {load.__name__: load for load in (fashion, probe, letter, adult, flights, news)}


def timed(run: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds of some calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def in_fresh_process(fn: Callable, *args: Any) -> Any:
    """`fn(*args)` after the imports, with nothing compiled or cached."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(fn, args)


def command_line(description: str | None, names: Any = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--out", type=Path, default=Path("results"), help="a folder for plots")
    parser.add_argument("--peers", default="", help="race only those whose name matches this")
    if names:
        parser.add_argument("--only", nargs="+", choices=list(names), default=list(names))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    return options
