"""Plots. Each returns a matplotlib `Figure`, to save with `savefig` or show in a notebook."""

from jax_linclass.plots.descent import history, trajectory
from jax_linclass.plots.models import boundary, coefficients, path, weights
from jax_linclass.plots.scores import calibration, confusion, cross_validation

__all__ = [
    "boundary", "calibration", "coefficients", "confusion", "cross_validation", "history", "path",
    "trajectory", "weights",
]  # fmt: skip
