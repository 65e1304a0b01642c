"""Probes for many labels on embeddings of 20 Newsgroups, and SGD against one probe's optimum."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.metrics import roc_auc_score

import jax_linclass as lc
from jax_linclass import plots

# The groups' numbers, in the alphabetical order of their names.
FAMILIES = {"comp": range(1, 6), "rec": range(7, 11), "sci": range(11, 15), "talk": range(16, 20)}
EPOCHS, BATCH_SIZE, N_SEEDS, RATE, HIDDEN_SHARE = 40, 128, 4, 15.0, 0.3


def probes(x: np.ndarray, topics: np.ndarray, held: np.ndarray, out: Path) -> float:
    """Each topic and family, with some labels unknown. Returns the penalty that was chosen."""
    labels = np.c_[
        topics[:, None] == np.arange(20), *(np.isin(topics, f) for f in FAMILIES.values())
    ]
    known = np.where(np.random.default_rng(1).random(labels.shape) < HIDDEN_SHARE, np.nan, labels)
    rows = ~held & ~np.isnan(known[:, -2])
    scores = lc.cross_validate(
        jax.random.key(0),
        x[rows],
        known[rows, -2],
        np.logspace(-2, -7, 11),
        scoring="auc",
        one_standard_error=True,
    )
    plots.cross_validation(scores).savefig(out / "probes_penalty.png")

    fits = lc.fit_multilabel(x[~held], known[~held], l2=(l2 := float(scores.fit.l2)))
    areas = roc_auc_score(
        labels[held], lc.predict_proba(fits.params, x[held])[..., 1].T, average=None
    )
    print(
        f"l2 = {l2:.2g}; {np.sum(fits.status == lc.Status.CONVERGED)} of {len(areas)} probes proved"
    )
    print(f"held-out AUC: topics {areas[:20].min():.3f} to {areas[:20].max():.3f}", end="; ")
    print(", ".join(f"{name} {area:.3f}" for name, area in zip(FAMILIES, areas[20:])))
    return l2


def descent(x: np.ndarray, y: np.ndarray, held: np.ndarray, l2: float, out: Path) -> None:
    """Every schedule with every seed, as one program."""
    train, validation = jax.device_put(((x[~held], y[~held]), (x[held], y[held])))
    optimum, steps = lc.fit(x[~held], y[~held], l2), EPOCHS * -(-len(train[1]) // BATCH_SIZE)
    schedules = {
        "constant": optax.constant_schedule(RATE),
        "cosine": optax.cosine_decay_schedule(RATE, steps),
        "exponential": optax.exponential_decay(RATE, steps, 0.01),
    }

    def run(number: jax.Array, key: jax.Array) -> lc.History:
        sgd = optax.sgd(lambda step: jnp.array([rate(step) for rate in schedules.values()])[number])
        state = lc.init_state(lc.init_params(x.shape[1], 2), sgd)
        options = {"optimizer": sgd, "epochs": EPOCHS, "batch_size": BATCH_SIZE, "l2": l2}
        watched = {"validation": validation, "monitor": lambda p: (p, lc.loss(p, *train, l2))}
        return lc.train(key, state, *train, **options, **watched)[1]

    keys = jax.random.split(jax.random.key(0), N_SEEDS)
    grid = jax.vmap(jax.vmap(run, (None, 0)), (0, None))(jnp.arange(len(schedules)), keys)
    runs = {name: jax.tree.map(lambda a, i=i: a[i], grid) for i, name in enumerate(schedules)}
    print(f"the optimum for sci is {optimum.objective:.6f}, proved to within {optimum.gap:.0e}")
    for name, history in runs.items():
        excess = history.monitored[1][:, -1] / optimum.objective - 1
        print(f"{name}: {excess.min():.1e} to {excess.max():.1e} above it, over {N_SEEDS} seeds")

    exact = {name: history._replace(loss=history.monitored[1]) for name, history in runs.items()}
    plots.history(exact, schedules, optimum.objective).savefig(out / "descent_runs.png")
    trails = {name: jax.tree.map(lambda a: a[0], h.monitored[0]) for name, h in runs.items()}
    figure = plots.trajectory(trails, x[~held], y[~held], l2, optimum.params)
    figure.savefig(out / "descent_trajectories.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an NPZ file of embeddings x and topics y")
    parser.add_argument("--out", type=Path, default=Path("results"), help="a folder for plots")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with np.load(options.data) as saved:
        x, topics = np.float32(saved["x"]), saved["y"]
    held = np.random.default_rng(0).random(len(x)) < 0.2
    l2 = probes(x, topics, held, options.out)
    descent(x, np.isin(topics, FAMILIES["sci"]), held, l2, options.out)


if __name__ == "__main__":
    main()
