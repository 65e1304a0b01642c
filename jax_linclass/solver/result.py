"""What a fit returns, and the errors that stand for each way in which it can fail."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jax_linclass.core.arrays import namespace
from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.inputs.frames import describe_column
from jax_linclass.inputs.names import named


class Status(IntEnum):
    """How a fit ended. Outside jit and vmap, all but CONVERGED are raised as errors."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    STALLED = 2
    SEPARATED = 3
    ONE_CLASS = 4
    INVALID_INPUT = 5

    @property
    def message(self) -> str:
        """The cause and the remedy."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "The fit converged.",
    Status.ITERATION_LIMIT: "The fit reached its iteration limit. Raise max_iter or the penalty.",
    Status.STALLED: (
        "The fit stalled: rounding error hides any further descent, or the proof of the optimum. "
        "Look for huge placeholder values and for nearly collinear columns. Or use float64, or "
        "raise tol or the penalty."
    ),
    Status.SEPARATED: (
        "The classes are separated, so the loss falls forever as the weights grow and there is no "
        "optimum. Use fit_firth for finite estimates and intervals, add a penalty to predict, or "
        "drop the columns that separate them."
    ),
    Status.ONE_CLASS: "Only one class has any weight. A classifier needs rows of at least two.",
    Status.INVALID_INPUT: (
        "The input holds NaN, infinity, a value too large to add up, a label outside 0..K-1, a "
        "negative weight or penalty, or no weight. Outside jit and vmap the error says which."
    ),
}


class Fit(NamedTuple):
    """An optimum. From `path`, `fit_many` and `bootstrap`, every field has a leading axis.

    Attributes:
        params: `w` (d, k) and `b` (k,); NaN if there is no optimum or the input is invalid.
        objective: (), the mean loss plus the penalties, to about 1e-7 if the fit was in float32.
        gap: (), a proved bound on how far the objective at `params` lies above its least value,
            or infinity if there is none. CONVERGED means that it is within `tol` of the objective.
        status: (), a `Status` as an integer.
        n_iter: (), the number of steps.
        l2, l1: () or (d,), and `bias`: (), as they were passed.
    """

    params: Params
    objective: Float[Array, ""]
    gap: Float[Array, ""]
    status: Int[Array, ""]
    n_iter: Int[Array, ""]
    l2: Float[Array, "*d"]
    l1: Float[Array, "*d"]
    bias: Bool[Array, ""]


class FirthFit(Fit):
    """From `fit_firth`. Its `objective` has Firth's penalty, and its `gap` is only an estimate."""


def make_fit(
    params: Params,
    objective: Matrix,
    gap: Matrix,
    status: Matrix,
    n_iter: Matrix,
    *settings: Matrix,
) -> Fit:
    """`settings` are `l2`, `l1` and `bias`. Leading axes are kept."""
    xp = namespace(params.w)
    status, n_iter = xp.asarray(status, np.int32), xp.asarray(n_iter, np.int32)
    # A factor, so that the derivatives of a failed fit are NaN too.
    spoil = xp.where(status >= Status.SEPARATED, np.nan, 1).astype(params.w.dtype)
    params = Params(params.w * spoil[..., None, None], params.b * spoil[..., None])
    l2, l1, bias = (xp.full(status.shape + np.shape(a), a) for a in settings)
    return Fit(params, objective * spoil, gap * spoil, status, n_iter, l2, l1, bias)


def with_names(fit: Fit, names: list[str] | None) -> Fit:
    """So that another frame's columns can be matched to those of the frame that was fitted."""
    return fit._replace(params=fit.params._replace(w=named(fit.params.w, names)))


class ConvergenceError(RuntimeError):
    """The solver stopped short of the optimum. `result` is the `Fit` at its last point."""

    def __init__(self, result: Fit) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        fit = self.result
        known = f"at most {fit.gap:.1e}" if fit.gap < float("inf") else "an unknown amount"
        return (
            f"{Status(int(fit.status)).message} It did not converge: after {fit.n_iter} iterations "
            f"the objective is {fit.objective:.9g}, {known} above the optimum."
        )


class ColumnsError(ValueError):
    """An error about some `columns` of x, which the message calls by any `names` that x has."""

    def __init__(self, columns: list, names: list[str] | None = None) -> None:
        super().__init__(columns, names)
        self.columns, self.names = columns, names

    def listed(self) -> str:
        shown = [describe_column(self.names, column) for column in self.columns[:10]]
        return ", ".join(shown + ["..."] * (len(self.columns) > 10))


class SeparationError(ColumnsError):
    """No optimum exists. `columns` lists the columns that separate the classes, largest first."""

    def __str__(self) -> str:
        return f"{Status.SEPARATED.message} Separating columns: {self.listed()}."
