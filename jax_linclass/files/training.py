"""`train`: from a file to a model fitted on all its rows, with figures from held-out rows."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.features.columns import Column
from jax_linclass.features.selection import Selection, candidates, select
from jax_linclass.features.target import read_target, read_weights
from jax_linclass.files.evaluation import Evaluation, score
from jax_linclass.files.inspection import errors_in_user_units
from jax_linclass.files.methods import Show, choose_penalties, fit_rows
from jax_linclass.files.model import Model
from jax_linclass.files.settings import Settings
from jax_linclass.files.spool import Spool
from jax_linclass.inputs.batch import Batch
from jax_linclass.research.cross_validation import CrossValidation
from jax_linclass.solver.result import SeparationError
from jax_linclass.tables.arrays import ArrayTable, LibsvmTable
from jax_linclass.tables.format import Notify, ignore
from jax_linclass.tables.opening import open_table
from jax_linclass.tables.table import Table, listed
from jax_linclass.training.history import History

HELD_OUT_SHARE = 0.2


@dataclass
class Trained:
    """A model and the account of its training.

    Attributes:
        columns: what was done with each column.
        class_rows: (K,), the number of rows in each class.
        held_out: the figures of a model that never saw a fifth of the rows, if there were enough.
        baseline: the accuracy and log loss there of knowing only the other rows' class shares.
        sample: encoded rows for plots: all of them, or as many as fit in memory.
    """

    model: Model
    columns: dict[str, str]
    class_rows: np.ndarray
    n_without_target: int
    held_out: Evaluation | None
    baseline: tuple[float, float] | None
    cross_validation: CrossValidation | None
    history: History | None
    sample: Batch


def train(
    data: str | os.PathLike,
    target: str | None = None,
    settings: Settings | None = None,
    notify: Notify = ignore,
    show: Show = ignore,
) -> Trained:
    """Train on a CSV, TSV, Parquet, NPZ or LIBSVM file. The last two need no `target`.

    `notify` is told what was skipped or not understood, and `show` how long work is going.
    """
    settings = settings or Settings()
    with open_table(data, [target or "y"], settings.format, notify) as table:
        if not table.n_rows:
            raise ValueError(f"{data} has no rows of data.")
        place = _target_place(table, target)
        forced = place in map(table.pick, settings.categories)
        classes, y = read_target(table, place, settings.keep_case, forced, notify)
        roles, weight = {place: "target"}, np.broadcast_to(1.0, y.shape)
        if settings.weight is not None:
            roles.setdefault(table.pick(settings.weight), "weights")
            weight = read_weights(table, table.pick(settings.weight), settings.format, y >= 0)
        used, names = (y >= 0) & (weight > 0), [str(level) for level in classes.levels]
        held = _held_out(y, used, settings.seed)

        columns, actions = candidates(table, roles, settings.choices)
        trial, final = select(
            table, columns, actions, [used & ~held, used], len(names), settings.choices
        )
        for complaint in filter(None, map(Column.complaint, columns)):
            notify(complaint)
        if not final.features:
            reasons = listed(f"{name}: {action}" for name, action in final.actions.items())
            raise ValueError(f"{data} has no column to learn from: {reasons}. See --use.")
        if not trial.features:
            trial, held = final, np.zeros_like(held)

        held_out = baseline = init = None
        with _spooled(trial, y, weight, used & ~held) as rows:
            penalties, scores = choose_penalties(rows, len(names), settings, show)
            fit = partial(fit_rows, n_classes=len(names), settings=settings, show=show)
            try:
                if held.any():
                    fitted = fit(rows, trial.features, *penalties(rows.weight), stage="held-out")
                    held_out = score(fitted.params, names, trial.encoded(y, weight, held))
                    baseline = _baseline(y, weight, used & ~held, held)
                    init = _carried_over(fitted.params, trial, final)
            except SeparationError:  # the final fit raises it too, if all rows are separated
                notify("No held-out figures: without those rows, the classes are separated.")

        with _spooled(final, y, weight, used) as rows:
            l2, l1 = penalties(rows.weight)
            params, optimum, history = fit(rows, final.features, l2, l1, stage="final", init=init)
            errors = errors_in_user_units(optimum, rows.whole(), final.features)
            sample = rows.sample()

    about = table.names, table.named, rows.n_rows, l2, l1, "optimum" if optimum else "sgd"
    return Trained(
        Model(params, classes, final.features, *about, errors),
        columns=final.actions,
        class_rows=np.bincount(y[used], minlength=len(names)),
        n_without_target=int((y < 0).sum()),
        held_out=held_out,
        baseline=baseline,
        cross_validation=scores,
        history=history,
        sample=sample,
    )


def _target_place(table: Table, target: str | None) -> int:
    if isinstance(table, LibsvmTable):
        return 0
    if target is None and not isinstance(table, ArrayTable):
        raise ValueError(f"Name the column to predict with --target: {listed(table.names)}.")
    return table.pick(target or "y")


def _held_out(y: np.ndarray, used: np.ndarray, seed: int) -> np.ndarray:
    """A fifth of each class, at random. Rows that are not used have no say in the draw."""
    rows = np.flatnonzero(used)
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    rows = rows[np.argsort(y[rows], kind="stable")]
    counts, held = np.bincount(y[rows]), np.zeros(len(y), bool)
    for start, count in zip(np.cumsum(counts) - counts, counts):
        held[rows[start : start + round(HELD_OUT_SHARE * count)]] = True
    return held


def _spooled(selection: Selection, y: np.ndarray, weight: np.ndarray, kept: np.ndarray) -> Spool:
    spool = Spool()
    for batch in selection.encoded(y, weight, kept):
        spool.add(batch)
    return spool


def _carried_over(params: Params, trial: Selection, final: Selection) -> Params:
    """The held-out fit's weights, for the terms that the final fit shares with it."""
    old, new = ([term for f in chosen.features for term in f.terms] for chosen in (trial, final))
    places = {term: place for place, term in enumerate(old)}
    with_zeros: Any = np.vstack([params.w, 0 * params.b])
    return params._replace(w=with_zeros[[places.get(term, -1) for term in new]])


def _baseline(
    y: np.ndarray, weight: np.ndarray, seen: np.ndarray, held: np.ndarray
) -> tuple[float, float]:
    shares = np.bincount(y[seen], weight[seen]) / weight[seen].sum()
    accuracy = np.average(y[held] == shares.argmax(), weights=weight[held])
    return float(accuracy), float(np.average(-np.log(shares[y[held]]), weights=weight[held]))
