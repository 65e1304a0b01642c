"""Answers to the exercises of lesson 2, which this runs first."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jax_linclass as lc

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
x, y, model, points, start, sgd = map(lesson.get, ["x", "y", "model", "points", "start", "sgd"])


def focal(params, x, y):
    log_q = jax.nn.log_sigmoid(lc.logits(params, x)[:, 0] * (2 * y - 1))
    return -jnp.mean((1 - jnp.exp(log_q)) ** 2 * log_q)


# 1. It is not: the factor in front bends it downwards where the model is quite wrong.
hessians = jax.jit(jax.vmap(jax.hessian(lambda point: focal(model(point), x, y))))(points)
assert np.linalg.eigvalsh(hessians).min() < -1e-4

# 2. No: where q is small it is the cross-entropy, whose slope does not vanish.
state = lc.init_state(model(start), sgd)
state, _ = lc.train(jax.random.key(0), state, x, y, optimizer=sgd, epochs=300, loss_fn=focal)
assert np.mean(lc.predict(state.params, x) == y) > 0.7
