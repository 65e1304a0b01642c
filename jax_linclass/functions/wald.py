"""Intervals and p-values from the normal approximation or, given degrees of freedom, Student's."""

import math
from statistics import NormalDist

import numpy as np


def freedom(n_groups: int | None) -> float:
    """Errors from G groups rest on G - 1 independent values."""
    return math.inf if n_groups is None else n_groups - 1


def interval(
    values: np.ndarray, errors: np.ndarray, level: float, freedom: float = math.inf
) -> tuple[np.ndarray, np.ndarray]:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}.")
    if freedom == math.inf:
        margin = NormalDist().inv_cdf((1 + level) / 2) * errors
    else:
        from scipy.special import stdtrit  # which is slow to import

        margin = stdtrit(freedom, (1 + level) / 2) * errors
    return values - margin, values + margin


@np.errstate(invalid="ignore", divide="ignore")
def p_value(values: np.ndarray, errors: np.ndarray, freedom: float = math.inf) -> np.ndarray:
    """Two-sided."""
    if freedom == math.inf:
        return np.vectorize(math.erfc, [float])(abs(values / errors) / math.sqrt(2))
    from scipy.special import stdtr

    return 2 * stdtr(freedom, -abs(values / errors))


@np.errstate(over="ignore")
def odds(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(log_odds)
