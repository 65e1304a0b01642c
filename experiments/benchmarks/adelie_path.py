"""The other half of `lasso_path.py`, for an environment of its own, as adelie needs NumPy 1."""

import sys
import time

import adelie
import numpy as np

problem, result, tol = sys.argv[1], sys.argv[2], float(sys.argv[3])
with np.load(problem) as saved:
    x, y, grid = np.asfortranarray(saved["x"]), saved["y"].astype(float), saved["grid"]
settings = {"lmda_path": grid, "early_exit": False, "progress_bar": False}
seconds = []
for _ in range(5):
    start = time.perf_counter()
    state = adelie.grpnet(x, adelie.glm.binomial(y), tol=tol, irls_tol=tol, **settings)
    seconds.append(time.perf_counter() - start)
np.savez(result, seconds=np.median(seconds), w=state.betas.toarray(), b=state.intercepts)
