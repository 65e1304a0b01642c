"""Answers to the exercises of lesson 6, which this runs first."""

import runpy
from pathlib import Path

import jax
import numpy as np

import jax_linclass as lc

lesson = runpy.run_path(str(Path(__file__).parents[1] / Path(__file__).name))
seen, unseen, unseen_loss = map(lesson.get, ["seen", "unseen", "unseen_loss"])

# 1. It does, because 55 of the 60 true weights are zero.
best = lc.cross_validate(jax.random.key(0), *seen, l1="auto").fit
assert lc.loss(best.params, *unseen) < unseen_loss.min()

# 2. Fewer: it takes the strongest penalty that the folds cannot tell from the best.
simple = lc.cross_validate(jax.random.key(0), *seen, l1="auto", one_standard_error=True).fit
assert np.count_nonzero(simple.params.w) < np.count_nonzero(best.params.w)
