"""What is looked at after each epoch, and when that stops a run early."""

from collections.abc import Callable
from contextlib import suppress
from inspect import signature
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Int, PyTree

from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params
from jax_linclass.core.step import TrainState, widened
from jax_linclass.functions.guarded import called
from jax_linclass.inputs.batch import Matrix
from jax_linclass.inputs.hints import check_is_params
from jax_linclass.runtime.trees import Flag, choose


class Seen(NamedTuple):
    """After one epoch. Each is None if it was not asked for."""

    monitored: PyTree
    validation_loss: Scalar | None


class Best(NamedTuple):
    """The state with the least validation loss so far, and the epochs since."""

    state: TrainState
    loss: Scalar
    waited: Int[Array, ""]


class Watch(NamedTuple):
    """The functions are `Partial`s, so that they pass through jit."""

    monitor: Callable[[TrainState, Params], PyTree] | None
    eval_params: Callable[[TrainState], Params] | None
    loss: Callable[..., Scalar]
    validation: tuple[Matrix, Matrix, dict] | None  # x, y and the keywords of the loss
    patience: Int[Array, ""] | int | None

    def see(self, state: TrainState) -> Seen:
        params = state.params
        if self.eval_params is not None:
            check_is_params(params := called("eval_params", self.eval_params, (state,), {}))
            params = Params(*params)
        monitored = jax.tree.map(jnp.asarray, self.monitor and self.monitor(state, params))
        if self.validation is None:
            return Seen(monitored, None)
        x, y, keywords = self.validation
        return Seen(monitored, self.loss(widened(params), x, y, **keywords))

    def first_best(self, state: TrainState) -> Best | None:
        infinity = jnp.asarray(jnp.inf, widened(state.params).w.dtype)
        return None if self.patience is None else Best(state, infinity, jnp.int32(0))

    def goes_on(self, best: Best | None) -> Flag | bool:
        return best is None or best.waited < self.patience  # type: ignore[operator]


def as_partial(name: str, fn: Callable | None) -> Partial | None:
    if fn is not None and not callable(fn):
        raise ValueError(f"{name} must be a function, such as lambda state: state.params.")
    return fn if fn is None or isinstance(fn, Partial) else Partial(fn)


def as_monitor(fn: Callable | None, state: TrainState) -> Partial | None:
    """It gets the parameters if it can take them, unless it calls its argument `state`, and
    otherwise the whole state."""
    if (monitor := as_partial("monitor", fn)) is None:
        return None
    ways, errors = [_of_params, _of_state], []
    with suppress(ValueError):  # some functions have no signature
        ways = ways[::-1] if [*signature(monitor.func).parameters][:1] == ["state"] else ways
    for way in ways:
        try:
            jax.eval_shape(Partial(way, monitor), state, state.params)
        except (AttributeError, TypeError, ValueError, LookupError) as error:
            errors.append(error)
        else:
            return Partial(way, monitor)
    # Of the two, the one that is not merely for getting the wrong argument.
    wrong_argument = isinstance(errors[0], AttributeError) and errors[0].name in TrainState._fields
    raise errors[wrong_argument]


def _of_params(monitor: Callable, state: TrainState, params: Params) -> PyTree:
    return called("monitor", monitor, (params,), {})


def _of_state(monitor: Callable, state: TrainState, params: Params) -> PyTree:
    return called("monitor", monitor, (state,), {})


@jax.jit
def after_epoch(watch: Watch, state: TrainState, best: Best | None) -> tuple[Best | None, Seen]:
    seen = watch.see(state)
    if best is None or seen.validation_loss is None:
        return None, seen
    newest = Best(state, seen.validation_loss.astype(best.loss.dtype), 0 * best.waited)
    return choose(newest.loss < best.loss, newest, best._replace(waited=best.waited + 1)), seen
