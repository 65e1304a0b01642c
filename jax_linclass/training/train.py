"""`train`: epochs of minibatch descent, on rows wherever they are."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh
from jax.tree_util import Partial
from jaxtyping import PRNGKeyArray, PyTree

from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params
from jax_linclass.core.step import TrainState
from jax_linclass.functions import checked, guarded, operands
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Features, Numbers, Source
from jax_linclass.inputs.frames import column_names
from jax_linclass.inputs.hints import check_key, public
from jax_linclass.rows.dataset import open_dataset
from jax_linclass.rows.room import DESCENT_COPIES
from jax_linclass.runtime.tracing import has_tracer, is_traced
from jax_linclass.training.feed import Feed, mean_weight
from jax_linclass.training.history import History, check_run, record
from jax_linclass.training.mistakes import check_state, check_state_suits
from jax_linclass.training.step import MOST_METHODS, Method, check_settings
from jax_linclass.training.stepwise import run_stepwise
from jax_linclass.training.watching import Watch, as_monitor, as_partial


@public
def train(
    key: PRNGKeyArray,
    state: TrainState,
    x: Features | Source,
    y: Numbers | None = None,
    *,
    optimizer: optax.GradientTransformation,
    epochs: int = 10,
    batch_size: int = 256,
    sample_weight: Numbers | None = None,
    verify: bool = True,
    grad_fn: Callable[..., Params] = checked.grad,
    loss_fn: Callable[..., Scalar] = checked.loss,
    bias: bool = True,
    monitor: Callable[[Any], PyTree] | None = None,
    eval_params: Callable[[TrainState], Params] | None = None,
    validation: tuple | None = None,
    patience: int | None = None,
    may_diverge: bool = False,
    precision: str = "highest",
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike | None = None,
    progress: Callable[[int, float], None] | None = None,
    l2: Numbers | None = None,
    kind: str | None = None,
) -> tuple[TrainState, History]:
    """Shuffled minibatch epochs that use every row once each. The last batch may be short.

    The same key gives the same result, and two runs of 5 epochs equal one of 10. Arguments that
    are not listed here are those of `train_step`.

    Args:
        x: (n, d), dense, sparse or memory-mapped. Or, with no `y`, batches as for `fit`.
        verify: whether to check the gradient against `jax.grad` once an epoch.
        monitor: a pure function of the parameters, or of the `TrainState`. `history.monitored`
            stacks its value after each epoch.
        eval_params: a function from the state to the parameters that are validated and monitored,
            such as an average of the iterates that the optimiser keeps.
        validation: rows `(x, y[, sample_weight])` for `history.validation_loss`.
        patience: stop once that loss has not fallen for so many epochs, and return the state at
            which it was least.
        may_diverge: whether to return a run whose loss rises, and not raise an error for it.
        mesh: devices to share the rows among. Across processes, each passes its own rows.
        checkpoint: a file that is kept up to date, and from which the same call resumes.
        progress: called after each epoch with its number and its loss.

    Raises:
        TrainingError: for a wrong gradient or a diverged run. Under a trace, read `History`.

    >>> import jax_linclass as lc
    >>> sgd, x, y = optax.sgd(0.5), [[-1.0], [0.0], [1.0], [2.0]], [0, 1, 0, 1]
    >>> state = lc.init_state(lc.init_params(1, 2), sgd)
    >>> state, history = train(jax.random.key(0), state, x, y, optimizer=sgd, epochs=50)
    >>> print(f"{history.loss[0]:.3f} {history.loss[-1]:.3f} {lc.fit(x, y).objective:.3f}")
    0.693 0.587 0.587
    """
    check_key(key)
    for name, count in (("epochs", epochs), ("batch_size", batch_size)):
        _check_count(name, count)
    check_state(state)
    check_state_suits(state, optimizer)
    x = checks.matched(state.params, x, training=True)
    batch, n_classes = Batch(x, y, sample_weight), max(len(checks.as_params(state.params).b), 2)
    traced = is_traced(key, state, batch if y is not None else None, l2, validation, patience)
    data = open_dataset(batch, n_classes, mesh, False, traced)
    data = (data.as_stream() if data.is_too_large(DESCENT_COPIES) else data).on_device()
    method = Method(optimizer, verify, grad_fn, precision, kind, loss_fn, bool(bias))
    dtype, options = check_settings(state, data.n_features, method, l2)
    feed = Feed(key, data, dtype, int(batch_size), method, options, mean_weight(data))
    watch = _watch(feed, as_monitor(monitor, state), eval_params, validation, patience)
    first_loss = feed.rough_loss(state.params)

    if not data.streamed and checkpoint is None and progress is None:
        state, run = feed.run(state, feed.stage(next(data.chunks())), int(epochs), watch)
    elif traced:
        raise ValueError("checkpoint and progress work only outside jit and vmap.")
    else:
        mapped = checks.as_batch(*batch) if data.streamed and y is not None else None
        state, run = run_stepwise(feed, mapped, state, watch, epochs, checkpoint, progress)
    if not has_tracer(run) and (n_run := np.count_nonzero(np.asarray(run.ran))) < len(run.ran):
        run = jax.tree.map(lambda field: field[:n_run], run)
    history = record(run, first_loss, state.params, patience is not None)
    if has_tracer(history):
        return state, history
    if not np.isfinite(history.loss).all():
        data.find_bad_value()
    check_run(history, state, method.verifies, may_diverge)
    return state, history


def _check_count(name: str, count: object) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"{name} must be a whole number from 1 up, not {count}.")


def _watch(
    feed: Feed,
    monitor: Callable | None,
    eval_params: Callable | None,
    rows: tuple | None,
    patience: int | None,
) -> Watch:
    if patience is not None and rows is None:
        raise ValueError("patience needs rows to judge by. Pass validation=(x, y).")
    if patience is not None and not has_tracer(patience):
        _check_count("patience", patience)
    if rows is not None:
        if not isinstance(rows, tuple | list) or len(rows) not in (2, 3):
            raise ValueError("validation must be (x, y) or (x, y, sample_weight).")
        try:
            x, y, weight, _ = batch = checks.as_batch(*rows)
            checks.check_batch(batch, feed.data.n_classes)
            checks.check_finite("x", x)
            checks.check_some_weight(weight.sum() if checks.readable(weight) else 1)
            if x.shape[1] != feed.data.n_features:
                raise ValueError(f"x has {x.shape[1]} features, not {feed.data.n_features}.")
            if (names := column_names(rows[0])) and feed.data.names not in (None, names):
                raise ValueError(f"x has the columns {names}, not {feed.data.names}.")
        except ValueError as error:
            raise ValueError(f"In validation, {error}") from None
        keywords = feed.even_weights(len(y)) | {name: 0 * l2 for name, l2 in feed.options.items()}
        if weight is not None:
            weight = operands.as_operand(weight, feed.dtype)
            keywords |= {"sample_weight": weight, "total_weight": weight.sum()}
        rows = operands.as_operand(x, feed.dtype), y, keywords
        rows = rows if feed.data.mesh else jax.device_put(rows)  # once, and not at every epoch
    loss = _validation_loss(feed.method.loss_fn, feed.method.kind)
    return Watch(monitor, as_partial("eval_params", eval_params), loss, rows, patience)


@lru_cache(MOST_METHODS)
def _validation_loss(loss_fn: Callable, kind: str | None) -> Partial:
    """The same object each time, so that the epochs are compiled once."""
    options = operands.given(kind=kind)
    return Partial(guarded.with_options(None, checked.unchecked(loss_fn), options)[1])
