"""`train_step` on checked input."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from jax_linclass.core import step as core
from jax_linclass.core.model import Params
from jax_linclass.core.step import Metrics, TrainState
from jax_linclass.functions import checked, guarded
from jax_linclass.functions.operands import as_labels, as_operand, check_options, find_cause, given
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Features, Matrix, Numbers
from jax_linclass.inputs.frames import column_names
from jax_linclass.inputs.hints import with_hints
from jax_linclass.inputs.names import named
from jax_linclass.rows.sparse import Sparse
from jax_linclass.runtime.compiling import compiler_options
from jax_linclass.runtime.explicit import on_any_mesh
from jax_linclass.runtime.profile import device_profile
from jax_linclass.runtime.tracing import in_transformation
from jax_linclass.training.mistakes import check_optimizer, check_state, check_state_suits

MOST_METHODS = 64
_READY = (float, jax.Array)
PRECISIONS = ("highest", "tensorfloat32", "bfloat16")


class Method(NamedTuple):
    """All that a compiled step depends on, apart from array shapes."""

    optimizer: optax.GradientTransformation
    verify: bool
    grad_fn: Callable[..., Params]
    precision: str
    kind: str | None
    loss_fn: Callable[..., Array] = checked.loss
    bias: bool = True

    @property
    def by_autodiff(self) -> bool:
        return self.loss_fn is not checked.loss and self.grad_fn is checked.grad

    @property
    def verifies(self) -> bool:
        return self.verify and not self.by_autodiff

    def functions(self, options: dict) -> tuple[Callable, Callable, Callable]:
        """The gradient, the loss and the terms' sizes, of params, x and y."""
        grad_fn = None if self.by_autodiff else checked.unchecked(self.grad_fn)
        keywords = options if self.kind is None else options | {"kind": self.kind}
        gradient, loss, sizes = guarded.with_options(
            grad_fn, checked.unchecked(self.loss_fn), keywords
        )
        return (
            lambda *args, **more: self.held(gradient(*args, **more)),
            lambda params, *args, **more: loss(self.held(params), *args, **more),
            sizes,
        )

    def held(self, params: Params) -> Params:
        return params if self.bias else params._replace(b=jnp.zeros_like(params.b))

    def step(
        self, state: TrainState, x: Matrix, y: Array, options: dict, over: Callable = lambda fn: fn
    ) -> tuple[TrainState, Metrics]:
        """`over` may spread a function of the rows over devices.

        The gradient that is checked is the one that is applied, so then both are at full precision.
        """
        state, functions = state._replace(params=self.held(state.params)), self.functions(options)
        with jax.default_matmul_precision("highest" if self.verifies else self.precision):
            state, metrics = core.train_step(
                state, x, y, self.optimizer, self.verifies, *map(over, functions)
            )
        return state._replace(params=self.held(state.params)), metrics


@lru_cache(MOST_METHODS)
def _compiled_step(tuned: bool, *settings: Matrix) -> tuple[Callable, Callable]:
    """The step, which checks its arrays as it is traced, and the same check for use before it."""
    method = Method(*settings)
    operands = partial(_operands, method)

    @on_any_mesh
    def step(state: TrainState, *rest: Matrix) -> tuple[TrainState, Metrics]:
        arguments = operands(state, *rest)
        check_state_suits(state, method.optimizer)
        return method.step(state, *arguments)

    options = compiler_options(device_profile()) if tuned else None
    return jax.jit(step, compiler_options=options), operands


@with_hints
def init_state(params: Params, optimizer: optax.GradientTransformation) -> TrainState:
    """The state before the first step."""
    parts = checks.as_params(params, many=True)
    check_optimizer(optimizer)
    floats = (part if jnp.issubdtype(part.dtype, jnp.floating) else part * 1.0 for part in parts)
    state = core.init_state(Params(*floats), optimizer)
    w = named(state.params.w, getattr(params[0], "names", None))
    return state._replace(params=state.params._replace(w=w))


@with_hints
def train_step(
    state: TrainState,
    x: Features,
    y: Numbers,
    optimizer: optax.GradientTransformation,
    verify: bool = True,
    *,
    sample_weight: Numbers | None = None,
    grad_fn: Callable[..., Params] = checked.grad,
    loss_fn: Callable[..., Array] = checked.loss,
    bias: bool = True,
    precision: str = "highest",
    l2: Numbers | None = None,
    kind: str | None = None,
    total_weight: ArrayLike | None = None,
) -> tuple[TrainState, Metrics]:
    """One step along the hand-derived gradient. With `optax.sgd(rate)`, w <- w - rate * gradient.

    The step itself is `train_step` in core/step.py.

    Args:
        x, y, sample_weight, l2, kind, total_weight: as for `loss`.
        optimizer: any optax transformation. Make it once: each new one compiles anew.
        verify: whether to report the gradient's error against `jax.grad`.
        grad_fn: a gradient of your own. It gets params, x, y and any keywords of `loss` given here.
        loss_fn: a loss of your own, which gets the same. With no `grad_fn`, its gradient is
            `jax.grad`'s, and there is nothing to verify.
        bias: whether to train `b`, or else hold it at zero.
        precision: of matrix products on an accelerator: "highest", "tensorfloat32" or "bfloat16".

    >>> import optax
    >>> sgd = optax.sgd(0.5)
    >>> state, metrics = lc.train_step(init_state(lc.init_params(1, 2), sgd), [[3.0]], [1], sgd)
    >>> print(state.params.w, metrics.grad_error < 1e-6)
    [[0.75]] True
    """
    # XLA's options apply only to a whole program, and ours slow the sums that widen a half type.
    tuned = not (in_transformation() or getattr(x, "itemsize", 0) == 2)
    settings = optimizer, verify, grad_fn, precision, kind, loss_fn, bias
    step, operands = _compiled_step(tuned, *settings)
    options = given(l2=l2, sample_weight=sample_weight, total_weight=total_weight)
    # JAX's own arrays need no conversion, so they are checked only once for each shape.
    ready = all(isinstance(value, _READY) for value in (x, y, *options.values()))
    moved, metrics = step(state, *((x, y, options) if ready else operands(state, x, y, options)))
    loss = metrics.loss
    if not isinstance(loss, jax.core.Tracer) and not math.isfinite(np.asarray(loss)):
        check_options(options, len(state.params.w))
        find_cause(state.params, checks.as_batch(x, y, sample_weight), column_names(x))
    return moved, metrics


def _operands(method: Method, state: TrainState, x: Matrix, y: Matrix, options: dict) -> tuple:
    if not isinstance(x, Sparse):  # which has been through here already
        check_state(state)
        x = checks.matched(state.params, x, training=True)
        x, y, weight, _ = checks.as_batch(x, y, options.get("sample_weight"))
        dtype, penalty = check_settings(state, x.shape[1], method, options.get("l2"))
        options = options | penalty | given(sample_weight=as_operand(weight, dtype))
        x, y = as_operand(x, dtype), as_labels(y)
    return x, y, options


def check_settings(
    state: TrainState, n_features: int, method: Method, l2: Numbers | None
) -> tuple[np.dtype, dict]:
    """Check what a step needs besides its rows. Returns the type to compute in, and any `l2`."""
    check_state(state)
    if method.precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {PRECISIONS}, not {method.precision!r}.")
    dtype = jax.dtypes.canonicalize_dtype(
        checks.float_dtype(checks.as_params(state.params, n_features).w)
    )
    check_options(given(l2=l2, kind=method.kind), n_features)
    return np.dtype(dtype), {} if l2 is None else {"l2": checks.as_numbers("l2", l2).astype(dtype)}
