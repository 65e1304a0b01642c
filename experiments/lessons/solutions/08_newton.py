"""Answers to the exercises of lesson 8, which this runs first."""

import runpy
from pathlib import Path

import numpy as np

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
objective, gradient, newton_step = map(lesson.get, ["objective", "gradient", "newton_step"])
least = lesson["result"].objective

# 1. There the model is sure of most rows, so it has little curvature, and the step is far too long.
w = np.ones(30)
assert objective(w + newton_step(w)) > objective(w)
for _ in range(20):
    step = newton_step(w)
    while objective(w + step) > objective(w):
        step /= 2
    w = w + step
assert np.isclose(objective(w), least)

# 2. At q = p the parabola touches the objective, so it has the slope g there. Its curvature is l2.
w = lesson["newton"][3]
assert np.isclose(lesson["gaps"](w)[0], gradient(w) @ gradient(w) / (2 * lesson["L2"]))
