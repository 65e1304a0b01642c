"""Logistic and softmax regression in JAX."""

# ruff: noqa: F405
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jax_linclass.api import *  # noqa: F403

__all__ = [
    "ConvergenceError", "CrossValidation", "Fit", "History", "Influence", "MarginalEffects",
    "Metrics", "Params", "SeparationError", "Status", "Summary", "TrainState", "TrainingError",
    "bootstrap", "check_grad", "covariance", "cross_validate", "fit", "fit_firth", "fit_many",
    "fit_multilabel", "grad", "influence", "init_params", "init_state", "logits", "loss",
    "marginal_effects", "path", "predict", "predict_interval", "predict_proba", "score",
    "standard_errors", "summary", "train", "train_step",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """The API loads when it is first used, so that the command's help does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module("jax_linclass.api"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
