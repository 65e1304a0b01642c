"""Answers to the exercises of lesson 7, which this runs first."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jax_linclass as lc

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
x, y, held, start, sgd = map(lesson.get, ["x", "y", "held", "start", "sgd"])


# 1. Every field gains a leading axis.
def trained(key):
    return lc.train(key, start, x, y, optimizer=sgd, batch_size=10)[0].params


keys = jax.random.split(jax.random.key(1), 8)
models = jax.vmap(trained)(keys)
assert np.allclose(models.w[3], trained(keys[3]).w, atol=1e-5)
assert lc.predict(models, x).shape == (8, 100)


# 2. It falls. But those rows were chosen on the held-out ones, so that is no longer a fair test.
def held_out(weights):
    return lc.loss(lc.fit(x, y, l2=0.05, sample_weight=weights, n_classes=2).params, *held)


(before, harm), kept = jax.value_and_grad(held_out)(jnp.ones(100)), np.ones(100)
kept[np.argsort(harm)[-10:]] = 0
assert lc.loss(lc.fit(np.array(x), np.array(y), 0.05, 0, kept).params, *held) < before
