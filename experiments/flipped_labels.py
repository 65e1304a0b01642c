"""Plant wrong labels in real data, and see how many a search by influence finds."""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import jax_linclass as lc

FLIPPED_SHARE = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="an NPZ file of x and y; else digits")
    parser.add_argument("--plot", type=Path, default=Path("flipped_labels.png"))
    options = parser.parse_args()
    if options.data is None:
        x, y = load_digits(return_X_y=True)
    else:
        with np.load(options.data) as saved:
            x, y = np.float32(saved["x"]), saved["y"]

    rng, n_classes = np.random.default_rng(0), y.max() + 1
    flipped = rng.permutation(len(y)) < FLIPPED_SHARE * len(y)
    y = np.where(flipped, (y + rng.integers(1, n_classes, len(y))) % n_classes, y)
    found = lc.influence(lc.cross_validate(jax.random.key(0), x, y).fit, x, y)

    figure, planted = Figure(figsize=(6.4, 4), layout="constrained"), flipped.sum()
    axes = figure.add_subplot(xlabel="rows checked", ylabel="flipped labels found")
    print(f"{planted} of {len(y):,} labels are flipped. Among the {planted} most suspect rows:")
    for name, suspicion in {
        "self-influence": found.self_influence,
        "leave-one-out loss": found.loo_loss,
        "loss": found.loss,
        "chance": rng.random(len(y)),
    }.items():
        hits = np.cumsum(flipped[np.argsort(-suspicion)])[: 3 * planted]
        print(f"  {name} finds {hits[planted - 1]} ({hits[2 * planted - 1]} in twice as many)")
        axes.plot(np.arange(1, len(hits) + 1), hits, label=name)
    axes.axhline(planted, color="grey", linestyle=":", label="all that were planted")
    axes.legend()
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
