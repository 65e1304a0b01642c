"""Mistakes with states and optimisers, each met with its fix."""

import jax
import optax

from jax_linclass.core.step import TrainState
from jax_linclass.inputs.hints import kind_of


def check_state(state: object) -> None:
    if isinstance(state, TrainState):
        return
    fix = "Make one with init_state(params, optimizer)."
    if type(state) is tuple and state and isinstance(state[0], TrainState):
        fix = "Training returns a pair: write `state, metrics = ...`."
    raise ValueError(f"state must be a TrainState, not {kind_of(state)}. {fix}")


def check_optimizer(optimizer: object) -> None:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        example = f"optax.sgd({optimizer if isinstance(optimizer, int | float) else 0.1})"
        example += ", called with a rate or a schedule" * callable(optimizer)
        raise ValueError(
            f"optimizer must be one of optax's, not {kind_of(optimizer)}. Pass {example}."
        )


def check_state_suits(state: TrainState, optimizer: optax.GradientTransformation) -> None:
    check_optimizer(optimizer)
    states = jax.eval_shape(optimizer.init, state.params), state.opt_state
    if len({*map(jax.tree.structure, states)}) > 1:
        raise ValueError(
            "state was made for another optimiser. Start this one with "
            "init_state(state.params, optimizer)."
        )
