"""`train_step` on checked input."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from jax_linclass.core import step as core
from jax_linclass.core.model import Params
from jax_linclass.core.step import Metrics, TrainState
from jax_linclass.functions import checked, guarded
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Features, Matrix, Numbers
from jax_linclass.inputs.frames import column_names
from jax_linclass.runtime.tracing import has_tracer

PRECISIONS = ("highest", "tensorfloat32", "bfloat16")


class Method(NamedTuple):
    """All that a compiled step depends on, apart from array shapes."""

    optimizer: optax.GradientTransformation
    verify: bool
    grad_fn: Callable[..., Params]
    precision: str
    kind: str | None

    def step(
        self, state: TrainState, x: Matrix, y: Array, options: dict, over: Callable = lambda fn: fn
    ) -> tuple[TrainState, Metrics]:
        """`over` may spread a function of the rows over devices.

        The gradient that is checked is the one that is applied, so then both are at full precision.
        """
        grad_fn, *others = guarded.with_options(
            checked.unchecked(self.grad_fn), self.keywords(options)
        )
        with jax.default_matmul_precision("highest" if self.verify else self.precision):
            functions = map(over, (grad_fn, *others))
            return core.train_step(state, x, y, self.optimizer, self.verify, *functions)

    def keywords(self, options: dict) -> dict:
        return options if self.kind is None else options | {"kind": self.kind}


_compiled_step = jax.jit(Method.step, static_argnums=0)


@partial(checked.shown_as, core.train_step)
def train_step(
    state: TrainState,
    x: Features,
    y: Numbers,
    optimizer: optax.GradientTransformation,
    verify: bool = True,
    *,
    sample_weight: Numbers | None = None,
    grad_fn: Callable[..., Params] = checked.grad,
    precision: str = "highest",
    l2: Numbers | None = None,
    kind: str | None = None,
    total_weight: ArrayLike | None = None,
) -> tuple[TrainState, Metrics]:
    names, batch = column_names(x), checks.as_batch(x, y, sample_weight)
    method = Method(optimizer, verify, grad_fn, precision, kind)
    dtype, options = check_settings(state, batch.x.shape[1], method, l2)
    weight = checked.as_operand(batch.sample_weight, dtype)
    options |= checked.given(sample_weight=weight, total_weight=total_weight)
    rows = checked.as_operand(batch.x, dtype), checked.as_labels(batch.y)
    moved, metrics = _compiled_step(method, state, *rows, options)
    if not has_tracer(metrics) and not np.isfinite(metrics.loss):
        checked.find_cause(state.params, batch, names)
    return moved, metrics


def check_settings(
    state: TrainState, n_features: int, method: Method, l2: Numbers | None
) -> tuple[np.dtype, dict]:
    """Check what a step needs besides its rows. Returns the type to compute in, and any `l2`."""
    if not isinstance(state, TrainState):
        raise ValueError("state must be a TrainState, as init_state(params, optimizer) returns.")
    if method.precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {PRECISIONS}, not {method.precision!r}.")
    dtype = jax.dtypes.canonicalize_dtype(
        checks.float_dtype(checks.as_params(state.params, n_features).w)
    )
    checked.check_options(method.keywords(checked.given(l2=l2)), n_features)
    return np.dtype(dtype), {} if l2 is None else {"l2": checks.as_numbers("l2", l2).astype(dtype)}
