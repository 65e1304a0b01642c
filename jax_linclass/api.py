"""The public names, which `jax_linclass` loads from here when one is first used."""

# ruff: noqa: F401
from jax_linclass.core.model import Params, init_params
from jax_linclass.core.step import Metrics, TrainState
from jax_linclass.functions.checked import (
    check_grad,
    grad,
    logits,
    loss,
    predict,
    predict_proba,
)
from jax_linclass.functions.scoring import score
from jax_linclass.inference.effects import MarginalEffects, marginal_effects
from jax_linclass.inference.firth import fit_firth
from jax_linclass.inference.influence import Influence, influence
from jax_linclass.inference.intervals import predict_interval
from jax_linclass.inference.standard_errors import covariance, standard_errors
from jax_linclass.inference.summary import Summary, summary
from jax_linclass.research.cross_validation import CrossValidation, cross_validate
from jax_linclass.research.multilabel import fit_multilabel
from jax_linclass.research.path import path
from jax_linclass.research.resampling import bootstrap, fit_many
from jax_linclass.solver.fit import fit
from jax_linclass.solver.result import ConvergenceError, Fit, SeparationError, Status
from jax_linclass.training.history import History, TrainingError
from jax_linclass.training.step import init_state, train_step
from jax_linclass.training.train import train
