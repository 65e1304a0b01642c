"""Answers to the exercises of lesson 3, which this runs first."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp

import jax_linclass as lc

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
params, x, y, my_gradient, start, sgd = map(
    lesson.get, ["params", "x", "y", "my_gradient", "start", "sgd"]
)


# 1. Only the target changes.
def smoothed_loss(params, x, y):
    return lc.loss(params, x, 0.9 * y + 0.05)


def smoothed_gradient(params, x, y):
    return my_gradient(params, x, 0.9 * y + 0.05)


assert lc.check_grad(params, x, y, smoothed_gradient, smoothed_loss) < 1e-12
assert lc.check_grad(params, x, y, my_gradient, smoothed_loss) > 1e-3


# 2. With the margin m = z or -z, q = sigmoid(m), and dq/dm = q (1 - q).
def focal_loss(params, x, y):
    log_q = jax.nn.log_sigmoid((x @ params.w + params.b)[:, 0] * (2 * y - 1))
    return -jnp.mean((1 - jnp.exp(log_q)) ** 2 * log_q)


def focal_gradient(params, x, y):
    sign = 2 * y[:, None] - 1
    log_q = jax.nn.log_sigmoid((x @ params.w + params.b) * sign)
    q = jnp.exp(log_q)
    slope = sign * (1 - q) ** 2 * (2 * q * log_q - (1 - q))
    return lc.Params(w=x.T @ slope / len(y), b=slope.mean(axis=0))


assert lc.check_grad(params, x, y, focal_gradient, focal_loss) < 1e-12
own = {"grad_fn": focal_gradient, "loss_fn": focal_loss}
_, history = lc.train(jax.random.key(0), start, x, y, optimizer=sgd, **own)
assert history.grad_error.max() < 1e-4 and history.loss[-1] < history.loss[0]
