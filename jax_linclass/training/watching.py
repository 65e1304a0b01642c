"""What is looked at after each epoch, and when that stops a run early."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params
from jax_linclass.core.step import TrainState, widened
from jax_linclass.functions.guarded import called
from jax_linclass.inputs.batch import Matrix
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

    monitor: Callable[[Params], PyTree] | None
    loss: Callable[..., Scalar]
    validation: tuple[Matrix, Matrix, dict] | None  # x, y and the keywords of the loss
    patience: Int[Array, ""] | int | None

    def see(self, params: Params) -> Seen:
        monitored = self.monitor and called("monitor", self.monitor, (params,), {})
        monitored = jax.tree.map(jnp.asarray, monitored)
        if self.validation is None:
            return Seen(monitored, None)
        x, y, keywords = self.validation
        return Seen(monitored, self.loss(widened(params), x, y, **keywords))

    def first_best(self, state: TrainState) -> Best | None:
        infinity = jnp.asarray(jnp.inf, widened(state.params).w.dtype)
        return None if self.patience is None else Best(state, infinity, jnp.int32(0))

    def goes_on(self, best: Best | None) -> Flag | bool:
        return best is None or best.waited < self.patience  # type: ignore[operator]


@jax.jit
def after_epoch(watch: Watch, state: TrainState, best: Best | None) -> tuple[Best | None, Seen]:
    seen = watch.see(state.params)
    if best is None or seen.validation_loss is None:
        return None, seen
    newest = Best(state, seen.validation_loss.astype(best.loss.dtype), 0 * best.waited)
    return choose(newest.loss < best.loss, newest, best._replace(waited=best.waited + 1)), seen
