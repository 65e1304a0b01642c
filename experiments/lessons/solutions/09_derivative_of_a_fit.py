"""Answers to the exercises of lesson 9, which this runs first."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jax_linclass as lc

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
x, y, held, best, L2 = map(lesson.get, ["x", "y", "held", "best", "L2"])


# 1. It falls. But those rows were chosen on the held-out ones, so that is no longer a fair test.
def held_out(weights):
    return lc.loss(lc.fit(x, y, l2=L2, sample_weight=weights, bias=False).params, *held)


(before, harm), kept = jax.value_and_grad(held_out)(jnp.ones(100)), np.ones(100)
kept[np.argsort(harm)[-10:]] = 0
assert held_out(kept) < before

# 2. The slope in penalty j is -w_j times entry j of H^-1 grad L. It is steepest upwards for the
# four features that matter, so those ask for less.
slopes = -lesson["w"] * np.linalg.solve(lesson["hessian"], lc.grad(best(L2), *held).w[:, 0])
nudge = 1e-4 * np.eye(20)[0]
rise = lc.loss(best(L2 + nudge), *held) - lc.loss(best(L2 - nudge), *held)
assert np.isclose(slopes[0], rise / 2e-4, rtol=1e-2)
assert set(np.argsort(slopes)[-4:]) == {0, 1, 2, 3}
