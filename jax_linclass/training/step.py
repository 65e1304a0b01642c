"""`train_step` on checked input."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from jax_linclass.core import descent, gradients
from jax_linclass.core.descent import Metrics, TrainState
from jax_linclass.core.model import Params
from jax_linclass.data import checked, checks
from jax_linclass.data.explicit import on_any_mesh
from jax_linclass.data.frames import column_names
from jax_linclass.data.tracing import has_tracer

PRECISIONS = ("highest", "tensorfloat32", "bfloat16")


@on_any_mesh
def train_step(
    state: TrainState,
    x: Any,
    y: Any,
    optimizer: optax.GradientTransformation,
    verify: bool = True,
    *,
    sample_weight: Any = None,
    grad_fn: Callable[..., Params] = gradients.grad,
    precision: str = "highest",
    **options: Any,
) -> tuple[TrainState, Metrics]:
    """One step along the hand-derived gradient, in the parameters' precision, or at least float32.

    Args:
        x, y, sample_weight: (n, d), (n,) or (n, K), and (n,), as for `loss`.
        optimizer: any optax transformation. Make it once: each new one compiles anew.
        verify: whether to report the gradient's error against `jax.grad`.
        grad_fn: a gradient of your own, called as `grad_fn(params, x, y, **options)`.
        precision: of matrix products on an accelerator: "highest", "tensorfloat32" or "bfloat16".
        options: `l2` and `kind`, as for `loss`.

    >>> sgd = optax.sgd(0.5)
    >>> state = descent.init_state(Params(np.zeros((1, 1)), np.zeros(1)), sgd)
    >>> state, metrics = train_step(state, [[3.0]], [1], optimizer=sgd)
    >>> print(state.params.w, metrics.grad_error < 1e-6)
    [[0.75]] True
    """
    names, batch = column_names(x), checks.as_batch(x, y, sample_weight)
    dtype = check_settings(state, batch.x.shape[1], precision, options)
    if sample_weight is not None:
        options["sample_weight"] = checked.as_operand(batch.sample_weight, dtype)
    x, y = checked.as_operand(batch.x, dtype), checked.as_labels(batch.y)
    moved, metrics = descent.train_step(
        state, x, y, optimizer, verify, grad_fn, precision, **options
    )
    if not has_tracer(metrics) and not np.isfinite(metrics.loss):
        checked.find_cause(state.params, batch, names)
    return moved, metrics


def check_settings(state: TrainState, n_features: int, precision: str, options: dict) -> np.dtype:
    """Check what a step needs besides its rows, and return the type to compute in."""
    if not isinstance(state, TrainState):
        raise ValueError("state must be a TrainState, as init_state(params, optimizer) returns.")
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {PRECISIONS}, not {precision!r}.")
    dtype = jax.dtypes.canonicalize_dtype(checked.as_params(state.params, n_features).w.dtype)
    dtype = jax.numpy.promote_types(dtype, np.float32)
    checked.check_options(options, n_features)
    if "l2" in options:
        options["l2"] = checks.as_numbers("l2", options["l2"]).astype(dtype)
    return np.dtype(dtype)
