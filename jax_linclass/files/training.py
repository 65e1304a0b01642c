"""`train`: from a file to a model fitted on all its rows, with figures from held-out rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.files.evaluation import Evaluation, score
from jax_linclass.files.features.selection import Selection, select
from jax_linclass.files.features.target import read_target, read_weights
from jax_linclass.files.methods import Show, choose_penalties, fit_rows
from jax_linclass.files.model import Model, check_threshold
from jax_linclass.files.settings import Settings
from jax_linclass.files.spool import Spool
from jax_linclass.files.tables.format import Notify, ignore
from jax_linclass.files.tables.opening import Data, open_table
from jax_linclass.files.tables.table import Table, listed
from jax_linclass.files.uncertainty import aliased_terms, moments, uncertainty
from jax_linclass.inputs.batch import Batch, Matrix
from jax_linclass.research.cross_validation import CrossValidation
from jax_linclass.solver.result import SeparationError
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
    data: Data,
    target: str | None = None,
    settings: Settings | None = None,
    notify: Notify = ignore,
    show: Show = ignore,
) -> Trained:
    """Train on a file, a folder of Parquet parts or a frame. NPZ and LIBSVM need no `target`.

    `notify` is told what was skipped or not understood, and `show` how long work is going.
    """
    settings = settings or Settings()
    wanted = ["y" if target is None else str(target)]
    with open_table(data, wanted, settings.format, notify) as table:
        if not table.n_rows:
            raise ValueError(f"{table.source} has no rows of data.")
        place = _target_place(table, target)
        forced = place in table.pick_all(settings.categories)
        classes, y = read_target(table, place, settings.keep_case, forced, notify)
        roles, weight, names = {place: "target"}, np.broadcast_to(1.0, y.shape), classes.labels
        check_threshold(settings.threshold, len(names))
        if settings.weight is not None:
            roles.setdefault(table.pick(settings.weight), "weights")
            weight = read_weights(table, table.pick(settings.weight), settings.format, y >= 0)
        used = (y >= 0) & (weight > 0)
        held = _held_out(y, used, settings.seed)

        trial, final = select(table, roles, y, [used & ~held, used], settings.choices, notify)
        if not final.features:
            reasons = listed(f"{name}: {action}" for name, action in final.actions.items())
            raise ValueError(f"{table.source} has no column to learn from: {reasons}. See --use.")
        if not trial.features:
            trial, held = final, np.zeros_like(held)

        held_out = baseline = init = None
        spooled = partial(_spooled, y=y, weight=weight, balanced=bool(settings.class_weight))
        fit = partial(fit_rows, n_classes=len(names), settings=settings, show=show)
        with spooled(trial, used & ~held) as rows:
            penalties, scores = choose_penalties(rows, len(names), settings, show)
            try:
                if held.any():
                    params = fit(
                        rows, trial.terms, *penalties(rows.weight), stage="held-out"
                    ).params
                    held_out = score(
                        params, names, settings.threshold, trial.encoded(y, weight, held)
                    )
                    baseline = _baseline(y, weight, used & ~held, held)
                    init = _carried_over(params, trial, final)
            except SeparationError:  # the final fit raises it too, if all rows are separated
                notify("No held-out figures: without those rows, the classes are separated.")

        with spooled(final, used) as rows:
            (l2, l1), terms = penalties(rows.weight), final.terms
            textbook = settings.choices.unpenalised and settings.descent is None
            aliased = aliased_terms(rows, len(terms)) if textbook else np.zeros(len(terms), bool)
            if aliased.any():
                shown = listed(term for term, dropped in zip(terms, aliased) if dropped)
                notify(f"Held at zero, since earlier terms determine them: {shown}.")
                init = None
            params, optimum, history = fit(
                rows, terms, l2, l1, stage="final", init=init, held_at_zero=aliased
            )
            reweighted = bool(settings.class_weight)
            errors, covariance = uncertainty(optimum, rows, final.features, aliased, reweighted)
            sample, sizes = rows.sample(), moments(rows)

    about = table.names, table.named, rows.n_rows, l2, l1, "optimum" if optimum else "sgd"
    reports = errors, settings.class_weight, settings.threshold, covariance, sizes
    return Trained(
        Model(params, classes, final.features, *about, *reports),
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
    if "matrix" in table.storage or target is None:
        target = table.target
    if target is None:
        raise ValueError(f"Name the column to predict with --target: {listed(table.names)}.")
    return table.pick(target)


def _held_out(y: np.ndarray, used: np.ndarray, seed: int) -> np.ndarray:
    """A fifth of each class, at random. Rows that are not used have no say in the draw."""
    rows = np.flatnonzero(used)
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    rows = rows[np.argsort(y[rows], kind="stable")]
    counts, held = np.bincount(y[rows]), np.zeros(len(y), bool)
    for start, count in zip(np.cumsum(counts) - counts, counts):
        held[rows[start : start + round(HELD_OUT_SHARE * count)]] = True
    return held


def _spooled(
    selection: Selection, kept: np.ndarray, y: np.ndarray, weight: np.ndarray, balanced: bool
) -> Spool:
    if balanced:  # the total weight stays, and so does the default penalty
        totals = np.bincount(y[kept], weight[kept], y.max() + 1)
        weight = weight * (totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, 1))[y]
    spool = Spool()
    for batch in selection.encoded(y, weight, kept):
        spool.add(batch)
    return spool


def _carried_over(params: Params, trial: Selection, final: Selection) -> Params:
    """The held-out fit's weights, for the terms that the final fit shares with it."""
    places = {term: place for place, term in enumerate(trial.terms)}
    with_zeros: Matrix = np.vstack([params.w, 0 * params.b])
    return params._replace(w=with_zeros[[places.get(term, -1) for term in final.terms]])


def _baseline(
    y: np.ndarray, weight: np.ndarray, seen: np.ndarray, held: np.ndarray
) -> tuple[float, float]:
    shares = np.bincount(y[seen], weight[seen]) / weight[seen].sum()
    accuracy = np.average(y[held] == shares.argmax(), weights=weight[held])
    return float(accuracy), float(np.average(-np.log(shares[y[held]]), weights=weight[held]))
