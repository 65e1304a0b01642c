"""Answers to the exercises of lesson 4, which this runs first."""

import runpy
from pathlib import Path

import numpy as np

import jax_linclass as lc

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
params, pixels, digits, held, accuracy = map(
    lesson.get, ["params", "pixels", "digits", "held", "accuracy"]
)

# 1. None: only differences count, so one class could always have zeros.
shifted = lc.Params(params.w - params.w[:, :1], params.b - params.b[0])
assert np.allclose(lc.predict_proba(shifted, pixels / 16), lc.predict_proba(params, pixels / 16))

# 2. They do not add up, since each model knows nothing of the others. It is nearly as accurate.
fits = lc.fit_multilabel(pixels[~held] / 16, digits[~held, None] == np.arange(10), l2=1e-3)
p = lc.predict_proba(fits.params, pixels[held] / 16)[..., 1]
assert np.abs(p.sum(axis=0) - 1).max() > 0.3
assert abs(np.mean(p.argmax(axis=0) == digits[held]) - accuracy) < 0.02
