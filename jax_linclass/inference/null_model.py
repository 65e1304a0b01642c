"""A fit beside the null model, which has only the biases and any offset."""

import contextlib
import math

import numpy as np

from jax_linclass.functions import wald
from jax_linclass.functions.goodness import Goodness
from jax_linclass.inference.information import Information
from jax_linclass.inference.profile import against_the_null
from jax_linclass.research.grids import HUGE_PENALTY
from jax_linclass.solver.optimum import optimum
from jax_linclass.solver.task import DEFAULT_MAX_ITER, DEFAULT_TOL, Task


def goodness(info: Information, robust: np.ndarray | None, n_groups: int | None) -> Goodness:
    """The test is by the ratio of likelihoods or, given a `robust` covariance of theta that does
    not trust them, Wald's."""
    problem, (k, m) = info.problem, info.theta.shape
    total, prior = float(problem.total_weight), problem.prior[problem.prior > 0]
    bias = bool(problem.free[:, -1].any())
    if bias and next(info.data.chunks()).offset is None:
        null = total * float(prior @ np.log(prior))
    else:
        task = Task(info.data, bias, DEFAULT_TOL, DEFAULT_MAX_ITER)
        null = -total * float(optimum(task, HUGE_PENALTY, 0.0).fit.objective)

    if info.firth:
        test = against_the_null(info)
    elif robust is None:
        count = round(info.degrees_of_freedom - bias * (len(prior) - 1), 6)
        test = wald.chi_squared(max(2 * (info.log_likelihood - null), 0), max(count, 0))
    else:
        present = np.eye(k)[problem.present[:, 0]]
        contrasts = np.kron(present if k == 1 else present[1:] - present[0], np.eye(m)[:-1])
        test = wald.Test(math.nan, len(contrasts), math.nan)
        with contextlib.suppress(ValueError):  # of too few groups
            values, covariance = contrasts @ info.theta.ravel(), contrasts @ robust @ contrasts.T
            test = wald.joint_test(values, covariance, n_groups)
    return Goodness(total, info.log_likelihood, null, info.degrees_of_freedom, test)
