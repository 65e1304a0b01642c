"""From a user's file to a saved model and back: the command's steps, callable from Python."""

from jax_linclass.files.evaluation import Evaluation, evaluate
from jax_linclass.files.inspection import Coefficients, inspect
from jax_linclass.files.model import Model, load_model, save_model
from jax_linclass.files.prediction import predict, write_predictions
from jax_linclass.files.settings import Descent, Settings
from jax_linclass.files.training import Trained, train
from jax_linclass.tables.format import Format

__all__ = [
    "Coefficients", "Descent", "Evaluation", "Format", "Model", "Settings", "Trained", "evaluate",
    "inspect", "load_model", "predict", "save_model", "train", "write_predictions",
]  # fmt: skip
