"""Fitting encoded rows by the method that the settings name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax

from jax_linclass.core.model import Params, init_params
from jax_linclass.core.step import init_state
from jax_linclass.features.encoding import Feature
from jax_linclass.files.settings import Descent, Settings
from jax_linclass.files.spool import Spool
from jax_linclass.research.cross_validation import CrossValidation, cross_validate
from jax_linclass.solver.fit import fit
from jax_linclass.solver.result import Fit, SeparationError
from jax_linclass.training.history import History
from jax_linclass.training.train import train

Show = Callable[[str], None]  # is told how long work is going

LONG_FIT = 2e8  # bytes times classes; below it, reporting each step would cost more than it tells


class Fitted(NamedTuple):
    params: Params
    optimum: Fit | None
    history: History | None


def choose_penalties(
    rows: Spool, n_classes: int, settings: Settings, show: Show
) -> tuple[Callable[[float], tuple[float, float]], CrossValidation | None]:
    """A function from the rows' total weight to l2 and l1, and any cross-validation behind it."""
    l2, l1 = settings.l2, settings.l1
    if settings.cv is None:
        return lambda weight: (1 / weight if l2 is None and not l1 else l2 or 0.0, l1 or 0.0), None
    x, y, weight, _ = rows.sample()
    scores = cross_validate(
        jax.random.key(settings.seed),
        x,
        y,
        folds=min(5, len(y)),
        sample_weight=weight,
        n_classes=n_classes,
        progress=lambda done, total: show(f"cross-validating, fit {done} of {total}"),
        l2="auto" if settings.cv == "l2" else l2,
        l1="auto" if settings.cv == "l1" else l1,
    )
    return lambda _: (float(scores.fit.l2), float(scores.fit.l1)), scores


def fit_rows(
    rows: Spool,
    features: list[Feature],
    l2: float,
    l1: float,
    n_classes: int,
    settings: Settings,
    show: Show,
    stage: str,
    init: Params | None = None,
) -> Fitted:
    """`init` only shortens the way to the optimum. SGD always starts from zero."""
    if settings.descent is not None:
        width = sum(feature.width for feature in features)
        return _descend(
            rows, init_params(width, n_classes), l2, settings.descent, settings.seed, show, stage
        )

    def report(step: int, objective: float, gap: float) -> None:
        show(f"{stage} fit, step {step}, objective {objective:.7g}")

    show(f"{stage} fit")
    x, y, weight, _ = rows.whole()
    try:
        progress = report if rows.n_bytes * n_classes > LONG_FIT else None
        result = fit(x, y, l2, l1, weight, None, n_classes, init=init, progress=progress)
    except SeparationError as error:
        terms = [term for feature in features for term in feature.terms]
        raise SeparationError([terms[column] for column in error.columns]) from None
    return Fitted(result.params, result, None)


def checkpoint_path(descent: Descent, stage: str) -> Path | None:
    """The held-out run and the final run each have a file of their own."""
    path = descent.checkpoint
    return path and Path(path if stage == "final" else f"{path}.{stage}")


def _descend(
    rows: Spool, start: Params, l2: float, descent: Descent, seed: int, show: Show, stage: str
) -> Fitted:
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
        checkpoint=checkpoint_path(descent, stage),
        progress=lambda epoch, loss: show(f"{stage} SGD, epoch {epoch}, loss {loss:.4f}"),
    )
    return Fitted(jax.tree.map(partial(np.asarray, dtype=np.float64), state.params), None, history)
