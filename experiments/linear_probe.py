"""A linear probe on sentence embeddings of 20 Newsgroups, with the penalty cross-validated."""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import jax_linclass as lc


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an NPZ file of embeddings x and classes y")
    parser.add_argument("--plot", type=Path, default=Path("linear_probe.png"))
    options = parser.parse_args()
    with np.load(options.data) as saved:
        x, y = np.float32(saved["x"]), saved["y"]
    held = np.random.default_rng(0).random(len(y)) < 0.2

    scores = lc.cross_validate(jax.random.key(0), x[~held], y[~held], l2=np.logspace(-2, -7, 11))
    p = np.asarray(lc.predict_proba(scores.fit.params, x[held]))
    ranks = (p > np.take_along_axis(p, y[held, None], axis=1)).sum(axis=1)
    top = [np.mean(ranks < k) for k in range(1, 11)]
    print(f"l2 = {scores.fit.l2:.2g}, chosen on {np.sum(~held):,} rows")
    print(f"on {held.sum():,} held-out rows: top-1 {top[0]:.1%}, top-5 {top[4]:.1%}")

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    *panels, last = figure.subplots(1, 3)
    for axes, name in zip(panels, ("log_loss", "accuracy")):
        folds = getattr(scores, name)
        axes.errorbar(scores.l2, folds.mean(axis=0), folds.std(axis=0), marker=".")
        axes.axvline(scores.fit.l2, color="grey", linestyle=":", label="chosen")
        axes.set(xscale="log", xlabel="l2", title=f"Cross-validated {name.replace('_', ' ')}")
        axes.legend()
    last.plot(range(1, 11), top, marker=".")
    last.set(xlabel="k", title="Held-out top-k accuracy")
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
