"""Answers to the exercises of lesson 5, which this runs first."""

import runpy
from pathlib import Path

import jax
import numpy as np
import optax

import jax_linclass as lc

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
x, y, L2, optimum = map(lesson.get, ["x", "y", "L2", "optimum"])

key, zeros = jax.random.key(0), lc.init_params(30, 2)


# 1. Ten times its own: a steady gradient adds up to 1 / (1 - 0.9) of itself.
def last_excess(sgd):
    state, watch = lc.init_state(zeros, sgd), lambda params: lc.loss(params, x, y, l2=L2)
    options = {"optimizer": sgd, "batch_size": len(y), "epochs": 200, "l2": L2, "monitor": watch}
    return lc.train(key, state, x, y, **options)[1].monitored[-1] - optimum.objective


assert 0.5 < last_excess(optax.sgd(0.03, momentum=0.9)) / last_excess(optax.sgd(0.3)) < 2

# 2. No. It goes on fitting its own rows better, but the others worse, and so it stops.
sgd = optax.sgd(0.5)
options = {"optimizer": sgd, "epochs": 2000, "validation": (x[100:], y[100:]), "patience": 5}
state, history = lc.train(key, lc.init_state(zeros, sgd), x[:100], y[:100], **options)
assert len(history.loss) < 2000
assert np.isclose(lc.loss(state.params, x[100:], y[100:]), history.validation_loss.min())
