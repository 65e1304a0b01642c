"""Intervals and p-values from the normal approximation."""

import math
from statistics import NormalDist

import numpy as np


def interval(values: np.ndarray, errors: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}.")
    margin = NormalDist().inv_cdf((1 + level) / 2) * errors
    return values - margin, values + margin


@np.errstate(invalid="ignore", divide="ignore")
def p_value(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Two-sided."""
    return np.vectorize(math.erfc, [float])(abs(values / errors) / math.sqrt(2))


@np.errstate(over="ignore")
def odds(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(log_odds)
