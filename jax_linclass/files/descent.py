"""Fitting encoded rows by verified SGD."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import optax

from jax_linclass.core.model import Params
from jax_linclass.core.step import init_state
from jax_linclass.files.settings import Descent
from jax_linclass.files.spool import Spool
from jax_linclass.training.history import History
from jax_linclass.training.train import train


def descend(
    rows: Spool, start: Params, l2: float, descent: Descent, seed: int, show: Callable, stage: str
) -> tuple[Params, History]:
    optimizer = optax.sgd(descent.rates(rows.n_rows))
    x, y, weight, _ = rows.whole()
    state, history = train(
        jax.random.key(seed),
        init_state(start, optimizer),
        x,
        y,
        optimizer=optimizer,
        epochs=descent.epochs,
        batch_size=descent.batch_size,
        sample_weight=weight,
        l2=l2,
        checkpoint=descent.checkpoint_of(stage),
        progress=lambda epoch, loss: show(f"{stage} SGD, epoch {epoch}, loss {loss:.4f}"),
    )
    return jax.tree.map(partial(np.asarray, dtype=np.float64), state.params), history
