"""What a run of `train` records, and the errors that it can end in."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params
from jax_linclass.core.step import TrainState
from jax_linclass.training.epochs import Epochs

MISMATCH = 1e-3  # rounding stays a hundred times below it, and an error of 1% is ten times above
DIVERGED = 10  # times the loss at the start


class History(NamedTuple):
    """One entry per epoch, (epochs,), in every field.

    Attributes:
        loss: the mean over the epoch's batches, each taken before its step.
        grad_error: against `jax.grad` on the epoch's first batch, or NaN if it was not verified.
        step: the step count at the epoch's end.
        diverged: whether the loss was not finite, or over ten times that at the start. With
            `patience`, the last entry says that of the best validation loss.
        monitored: what `monitor` gave at the epoch's end, stacked; or None.
        validation_loss: the loss on the `validation` rows then, with no penalty; or None.

    A run that stops early has fewer entries or, under a trace, NaN in the rest.
    """

    loss: Float[Array, " epochs"]
    grad_error: Float[Array, " epochs"]
    step: Int[Array, " epochs"]
    diverged: Bool[Array, " epochs"]
    monitored: PyTree = None
    validation_loss: Float[Array, " epochs"] | None = None


class TrainingError(RuntimeError):
    """The gradient was wrong or the run diverged. `history` is the run up to that point, and
    `state` is where it ended."""

    def __init__(
        self, message: str, history: History | None = None, state: TrainState | None = None
    ) -> None:
        super().__init__(message)
        self.history, self.state = history, state


@partial(jax.jit, static_argnames="by_validation")
def record(epochs: Epochs, first_loss: Scalar, end: Params, by_validation: bool) -> History:
    loss, grad_error, step, seen, ran = epochs
    limit = DIVERGED * jnp.fmax(first_loss, np.log(max(len(end.b), 2)))
    diverged = ran & ~(loss <= limit)
    last = ~(jnp.nanmin(seen.validation_loss) <= limit) if by_validation else diverged[-1]  # type: ignore
    broken = ~(jnp.isfinite(end.w).all() & jnp.isfinite(end.b).all())
    return History(loss, grad_error, step, diverged.at[-1].set(last | broken), *(seen or ()))


def check_run(history: History, state: TrainState, verified: bool, may_diverge: bool) -> None:
    """A high loss is forgiven until the end, since a falling rate may still bring it down."""
    loss, error, _, diverged = (np.asarray(field) for field in history[:4])
    wrong = (error > MISMATCH) | (verified & np.isnan(error) & (np.arange(len(loss)) == 0))
    wrong[1:] &= np.isfinite(loss[1:])  # as overflow spoils the comparison
    if wrong.any():
        raise TrainingError(
            f"The gradient does not match jax.grad: its relative error is "
            f"{error[wrong.argmax()]:.2g} in epoch {wrong.argmax() + 1}. Correct grad_fn, or leave "
            "it out to use the built-in gradient.",
            history,
            state,
        )
    if not may_diverge and (not np.isfinite(loss).all() or diverged[-1]):
        held = history.validation_loss
        also = "" if held is None else f", and {held[-1]:.3g} on the validation rows"
        raise TrainingError(
            f"Training diverged: the loss is {loss[-1]:.3g} in epoch {len(loss)}{also}. Lower the "
            "learning rate, or standardise the columns of x. To study such a run, pass "
            "may_diverge=True.",
            history,
            state,
        )
