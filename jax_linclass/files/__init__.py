"""From a user's table to a saved model and back: the command's steps, callable from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

from jax_linclass.files.evaluation import Evaluation, evaluate
from jax_linclass.files.inspection import Coefficients, inspect
from jax_linclass.files.model import Model, load_model, save_model
from jax_linclass.files.prediction import predict, write_predictions
from jax_linclass.files.settings import Descent, Settings
from jax_linclass.files.tables.format import Format

if TYPE_CHECKING:
    from jax_linclass.files.training import Trained, train

__all__ = [
    "Coefficients", "Descent", "Evaluation", "Format", "Model", "Settings", "Trained", "evaluate",
    "inspect", "load_model", "predict", "save_model", "train", "write_predictions",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """Only training loads the solver, which would take a fifth of `predict`'s time."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.training"), name)
