"""Answers to the exercises of lesson 7, which this runs first."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jax_linclass as lc

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
x, y, start, sgd = map(lesson.get, ["x", "y", "start", "sgd"])


# 1. Every field gains a leading axis.
def trained(key):
    return lc.train(key, start, x, y, optimizer=sgd, batch_size=10)[0].params


keys = jax.random.split(jax.random.key(1), 8)
models = jax.vmap(trained)(keys)
assert np.allclose(models.w[3], trained(keys[3]).w, atol=1e-5)
assert lc.predict(models, x).shape == (8, 100)


# 2. That it is no longer the gradient of the loss. To train with it, pass verify=False.
def clipped(params, x, y):
    def of_row(x, y):
        gradient = lc.grad(params, x, y)
        length = jnp.sqrt(sum(jnp.sum(part**2) for part in gradient))
        return jax.tree.map(lambda part: part / jnp.maximum(length, 1), gradient)

    return jax.tree.map(lambda parts: parts.mean(axis=0), jax.vmap(of_row)(x, y))


assert lc.check_grad(start.params, x, y, clipped) > 0.1
