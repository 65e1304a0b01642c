"""Fitting encoded rows by the method that the settings name."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jax_linclass.core.losses import n_logits
from jax_linclass.core.model import Params, init_params
from jax_linclass.files.features.encoding import Feature
from jax_linclass.files.separation import explained
from jax_linclass.files.settings import Settings
from jax_linclass.files.splitting import Labels
from jax_linclass.files.spool import Spool
from jax_linclass.files.uncertainty import MOST_PARAMETERS, aliased_terms
from jax_linclass.inference.firth import fit_firth
from jax_linclass.inputs.batch import Matrix
from jax_linclass.research.cross_validation import CrossValidation, cross_validate
from jax_linclass.research.folds import Fold
from jax_linclass.research.grids import HUGE_PENALTY
from jax_linclass.solver.fit import fit
from jax_linclass.solver.result import Fit, SeparationError
from jax_linclass.training.history import History

Show = Callable[[str], None]  # is told how long work is going

LONG_FIT = 2e8  # bytes times classes; below it, reporting each step would cost more than it tells


class Fitted(NamedTuple):
    params: Params
    optimum: Fit | None
    history: History | None


def choose_penalties(
    rows: Spool, labels: Labels, n_classes: int, settings: Settings, show: Show
) -> tuple[Callable[[float], tuple[float, float]], CrossValidation | None]:
    """A function from the rows' total weight to l2 and l1, and any cross-validation behind it."""
    l2, l1 = 0.0 if settings.firth else settings.l2, settings.l1
    if settings.cv is None:
        return lambda weight: (1 / weight if l2 is None and not l1 else l2 or 0.0, l1 or 0.0), None
    (x, y, weight, _), places = rows.sample()
    labels = labels.of(places, labels.weight)
    if labels.groups is not None and len(np.unique(labels.groups)) < 2:
        raise ValueError("There are too few groups for --cv, which needs two to train on.")
    factor = weight / labels.weight  # from class weights, or from sampling
    folds = [Fold(train * factor, test * factor) for train, test in labels.folds(settings.seed)]
    scores = cross_validate(
        jax.random.key(settings.seed),
        x,
        y,
        folds=folds,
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
    held_at_zero: np.ndarray | None = None,
) -> Fitted:
    """`init` only shortens the way to the optimum. SGD always starts from zero."""
    if settings.descent is not None:
        from jax_linclass.files.descent import descend  # which loads optax

        start = init_params(sum(feature.width for feature in features), n_classes)
        params, history = descend(rows, start, l2, settings.descent, settings.seed, show, stage)
        return Fitted(params, None, history)

    def report(step: int, objective: float, gap: float) -> None:
        show(f"{stage} fit, step {step}, objective {objective:.7g}")

    show(f"{stage} fit")
    if settings.firth:
        return _by_firth(rows, features, n_classes)
    (x, y, weight, _), free = rows.whole(), ~np.asarray(held_at_zero, bool)
    ridge = l2 if free.all() else np.where(free, l2, HUGE_PENALTY)
    try:
        progress = report if rows.n_bytes * n_classes > LONG_FIT else None
        result = fit(x, y, ridge, l1, weight, None, n_classes, init=init, progress=progress)
    except SeparationError as error:
        raise explained(error, rows, features) from None
    w, b = result.params
    return Fitted(Params((w.T * free).T, b), result, None)


def _by_firth(rows: Spool, features: list[Feature], n_classes: int) -> Fitted:
    """Its fit is that of the terms which earlier ones do not determine."""
    width = sum(feature.width for feature in features)
    if width * n_logits(n_classes) > MOST_PARAMETERS:
        raise ValueError(
            f"--firth takes up to {MOST_PARAMETERS:,} weights. Use --pool, or --drop the columns "
            "with the most categories."
        )
    free = ~aliased_terms(rows, width)
    x, y, weight, _ = rows.whole(free)
    result = fit_firth(x, y, weight, None, n_classes)
    w: Matrix = np.zeros((width, len(result.params.b)))
    w[free] = result.params.w
    return Fitted(Params(w, result.params.b), result, None)
