"""`train`: from a file to a model fitted on all its rows, with figures from held-out rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.files.evaluation import Evaluation, score
from jax_linclass.files.features.selection import Selection, select
from jax_linclass.files.features.tallies import REPEATED_IDENTIFIER
from jax_linclass.files.features.target import (
    are_counts,
    read_groups,
    read_target,
    read_weights,
    used_weights,
)
from jax_linclass.files.methods import Show, choose_penalties, fit_rows
from jax_linclass.files.model import Model, check_threshold
from jax_linclass.files.settings import Settings
from jax_linclass.files.splitting import Labels, hold_out
from jax_linclass.files.spool import Spool
from jax_linclass.files.tables.format import Notify, ignore
from jax_linclass.files.tables.opening import Data, open_table
from jax_linclass.files.tables.table import Table, listed
from jax_linclass.files.tables.values import is_id_name
from jax_linclass.files.uncertainty import aliased_terms, moments, uncertainty
from jax_linclass.inputs.batch import Batch, Matrix
from jax_linclass.research.cross_validation import CrossValidation
from jax_linclass.research.folds import Fold
from jax_linclass.solver.result import SeparationError
from jax_linclass.training.history import History

WEIGHT_ROLES = ("weights", "counts of rows")


@dataclass
class Trained:
    """A model and the account of its training.

    Attributes:
        columns: what was done with each column.
        class_rows: (K,), the number of rows in each class.
        held_out: the figures of a model that never saw a fifth of the rows, if there were enough.
        baseline: the accuracy and log loss there of knowing only the other rows' class shares.
        sample: encoded rows for plots: all of them, or as many as fit in memory.
        n_table_rows: that were used. With counts, `model.n_rows` is their sum.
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
    n_table_rows: int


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
        classes, y = read_target(
            table, place, settings.keep_case, forced, settings.positive, notify
        )
        check_threshold(settings.threshold, len(names := classes.labels))
        labels, roles = _labels(table, y, settings)
        weight, split = labels.weight, hold_out(labels, settings.seed)

        row_sets = [labels.repeats(split.train), labels.repeats(weight)]
        trial, final = select(
            table, roles | {place: "target"}, y, row_sets, settings.choices, notify
        )
        if not final.features:
            reasons = listed(f"{name}: {action}" for name, action in final.actions.items())
            raise ValueError(f"{table.source} has no column to learn from: {reasons}. See --use.")
        if not trial.features:
            trial, split = final, Fold(weight, 0 * weight)
        if labels.groups is None:
            _suggest_a_group(final, notify)

        held_out = baseline = init = None
        spooled = partial(_spooled, y=y, balanced=bool(settings.class_weight))
        fit = partial(fit_rows, n_classes=len(names), settings=settings, show=show)
        with spooled(trial, split.train) as rows:
            seen = labels.of(split.train > 0, split.train)
            penalties, scores = choose_penalties(rows, seen, len(names), settings, show)
            try:
                if split.test.any():
                    params, *_ = fit(
                        rows, trial.features, *penalties(rows.weight), stage="held-out"
                    )
                    held = trial.encoded(y, split.test)
                    held_out = score(params, names, settings.threshold, held, labels.counts)
                    baseline, init = _baseline(y, split), _carried_over(params, trial, final)
            except SeparationError:  # the final fit raises it too, if all rows are separated
                notify("No held-out figures: without those rows, the classes are separated.")

        with spooled(final, weight) as rows:
            (l2, l1), terms = penalties(rows.weight), final.terms
            textbook = settings.choices.unpenalised and settings.descent is None
            aliased = aliased_terms(rows, len(terms)) if textbook else np.zeros(len(terms), bool)
            if aliased.any():
                shown = listed(term for term, dropped in zip(terms, aliased) if dropped)
                notify(f"Held at zero, since earlier terms determine them: {shown}.")
                init = None
            params, optimum, history = fit(
                rows, final.features, l2, l1, stage="final", init=init, held_at_zero=aliased
            )
            sampling = bool(settings.class_weight) or settings.sampling_weights
            groups = labels.of(weight > 0, weight).groups
            known = uncertainty(optimum, rows, final.features, aliased, sampling, groups, show)
            (sample, _), sizes = rows.sample(), moments(rows)

    columns = final.table.names
    model = Model(
        params,
        replace(classes, name=columns[place]),
        final.features,
        columns,
        table.named,
        n_rows=round(labels.repeats(weight).sum()),
        l2=l2,
        l1=l1,
        method="firth" if settings.firth else "optimum" if optimum else "sgd",
        class_weight=settings.class_weight,
        threshold=settings.threshold,
        **known._asdict(),
        moments=sizes,
        weight=next((columns[i] for i, role in roles.items() if role in WEIGHT_ROLES), None),
        counts=labels.counts,
        n_groups=None if groups is None else len(np.unique(groups)),
    )
    return Trained(
        model,
        columns=final.actions,
        class_rows=np.bincount(y.clip(0), labels.repeats(weight), len(names)).astype(int),
        n_without_target=int((y < 0).sum()),
        held_out=held_out,
        baseline=baseline,
        cross_validation=scores,
        history=history,
        sample=sample,
        n_table_rows=rows.n_rows,
    )


def _target_place(table: Table, target: str | None) -> int:
    if "matrix" in table.storage or target is None:
        target = table.target
    if target is None:
        raise ValueError(f"Name the column to predict with --target: {listed(table.names)}.")
    return table.pick(target)


def _labels(table: Table, y: np.ndarray, settings: Settings) -> tuple[Labels, dict[int, str]]:
    """And the roles of the columns that they come from."""
    weight, counts, groups, roles = (y >= 0) * 1.0, False, None, {}
    if settings.weight is not None:
        place = table.pick(settings.weight)
        weight = used_weights(
            read_weights(table, place, settings.format), y >= 0, table.names[place]
        )
        counts = not settings.sampling_weights and are_counts(weight)
        if settings.firth and (weight % 1).any():
            raise ValueError("With --firth, weights must be whole numbers that count rows.")
        roles[place] = WEIGHT_ROLES[counts]
    if settings.group is not None:
        place = table.pick(settings.group)
        groups, roles[place] = read_groups(table, place, settings.keep_case, weight > 0), "groups"
    return Labels(y, weight, counts, groups), roles


def _suggest_a_group(selection: Selection, notify: Notify) -> None:
    """Even with the identifier left out, a subject's other columns can give its class away."""
    kept = {feature.name for feature in selection.features}
    for name, action in selection.actions.items():
        if is_id_name(name) and (name in kept or action.endswith(REPEATED_IDENTIFIER)):
            notify(
                f"{name}: if the rows that share a value are one subject's, name this column in "
                "--group. Otherwise the held-out figures and the errors may be too good."
            )


def _spooled(selection: Selection, weight: np.ndarray, y: np.ndarray, balanced: bool) -> Spool:
    if balanced:  # the total weight stays, and so does the default penalty
        totals = np.bincount(y.clip(0), weight)
        weight = weight * (totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, 1))[y]
    spool = Spool()
    for batch in selection.encoded(y, weight):
        spool.add(batch)
    return spool


def _carried_over(params: Params, trial: Selection, final: Selection) -> Params:
    """The held-out fit's weights, for the terms that the final fit shares with it."""
    places = {term: place for place, term in enumerate(trial.terms)}
    with_zeros: Matrix = np.vstack([params.w, 0 * params.b])
    return params._replace(w=with_zeros[[places.get(term, -1) for term in final.terms]])


def _baseline(y: np.ndarray, split: Fold) -> tuple[float, float]:
    shares, held = (np.bincount(y.clip(0), weight) / weight.sum() for weight in split)
    return float(held[shares.argmax()]), float(held @ -np.log(shares.clip(np.finfo(float).eps)))
