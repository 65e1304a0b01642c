"""Answers to the exercises of lesson 1, which this runs first."""

import runpy
from pathlib import Path

import numpy as np

import jax_linclass as lc

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
params, x, y, w, b = map(lesson.get, ["params", "x", "y", "w", "b"])

# 1. A probability of 0.9 is a logit of log 9.
length = (np.log(9) - b - 1.6 * w[1]) / w[0]
assert np.isclose(lc.predict_proba(params, [length, 1.6])[1], 0.9)

# 2. The line stays. But the model grows sure of its mistakes too, and they cost more.
sure = lc.Params(10 * params.w, 10 * params.b)
assert (lc.predict(sure, x) == lc.predict(params, x)).all()
assert lc.loss(sure, x, y) > lc.loss(params, x, y)
