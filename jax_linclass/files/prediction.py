"""Applying a model to a table, a batch of rows at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from jax_linclass.files.features import encoding
from jax_linclass.files.features.columns import Column, Strays, batches, match_columns, report
from jax_linclass.files.features.target import read_weights
from jax_linclass.files.model import Model
from jax_linclass.files.tables.cells import Texts
from jax_linclass.files.tables.format import Format, Notify, ignore
from jax_linclass.files.tables.opening import Data, open_table
from jax_linclass.files.tables.table import ONE_OF, Table, listed
from jax_linclass.files.tables.values import category_key, parse_number
from jax_linclass.functions import checked
from jax_linclass.inputs.batch import Matrix
from jax_linclass.output.atomic import write_all
from jax_linclass.output.text import printable


def predict(
    model: Model, data: Data, form: Format | None = None, notify: Notify = ignore
) -> tuple[np.ndarray, np.ndarray]:
    """The label (n,) and the probabilities (n, K) of every row of a file or frame, in order."""
    with encoded_rows(model, data, form, notify) as rows:
        parts = [checked.predict_proba(model.params, x) for x, *_ in rows]
    p = np.concatenate([np.empty((0, len(model.classes))), *parts])
    return np.array(model.classes)[decide(p, model.threshold)], p


def write_predictions(
    model: Model, data: Data, out: BinaryIO, form: Format | None = None, notify: Notify = ignore
) -> None:
    """Write CSV in UTF-8, `prediction` and then `p_<class>`, holding only a batch in memory."""
    classes = [*map(printable, model.classes)] if out.isatty() else model.classes
    labels, line = [*map(_csv_cell, classes)], "%s" + ",%.9g" * len(classes) + "\n"
    header = ["prediction", *(_csv_cell(f"p_{label}") for label in classes)]
    with encoded_rows(model, data, form, notify) as rows:
        write_all(out, (",".join(header) + "\n").encode())
        for x, *_ in rows:
            p = checked.predict_proba(model.params, x)
            chosen = decide(p, model.threshold).tolist()
            write_all(
                out, "".join([line % (labels[c], *r) for c, r in zip(chosen, p.tolist())]).encode()
            )


def decide(probabilities: Matrix, threshold: float | None) -> np.ndarray:
    """The likeliest class or, of two, the second from the threshold up."""
    if probabilities.shape[1] > 2:
        return probabilities.argmax(axis=1)
    return (probabilities[:, 1] >= (threshold or 0.5)).astype(int)


@contextmanager
def encoded_rows(
    model: Model, data: Data, form: Format | None, notify: Notify, target: bool = False
) -> Iterator[Iterator[tuple[Matrix, Texts, np.ndarray]]]:
    """Batches of x, each with the target's cells and the rows' weights if `target` is set."""
    features, form = [*model.features, *[model.target] * target], form or Format()
    wanted = [model.target.name, *(feature.name for feature in model.features)]
    if not model.named and form.header is None:
        form = replace(form, header=False)
    wanted = [shared[1] if (shared := ONE_OF.fullmatch(name)) else name for name in wanted]
    known = {
        category_key(text)
        for f in (*model.features, model.target)
        for text in (f.reading.strays if f.reading else _levels(f))
        if text
    }
    with open_table(data, wanted, form, notify, known) as table:
        table = _with_model_names(table, model, target)
        found = [(table.find(feature.name), feature) for feature in features]
        if missing := [feature.name for place, feature in found if place is None]:
            raise ValueError(
                f"{table.source} lacks the column(s) {listed(missing)}. "
                f"It has {listed(table.names)}."
            )
        columns = [Column(place or 0, feature.reading) for place, feature in found]
        for (place, _), feature in zip(columns, features):
            if isinstance(feature, encoding.Indexed) != (table.storage[place] == "matrix"):
                raise ValueError(f"Of {table.source} and the training file, only one is LIBSVM.")
        columns = match_columns(table, columns, form, notify)
        weights = _weights(table, model.weight if target else None, form, notify)

        def rows() -> Iterator[tuple[Matrix, Texts, np.ndarray]]:
            unseen: Strays = defaultdict(Counter)
            strays: Strays = defaultdict(Counter)
            width = max(encoding.dense_width(model.features), 4 * len(model.classes))
            for here, values in batches(table, columns, width, strays):
                yield encoding.encode(model.features, values, unseen), values[-1], weights[here]
            for name, counts in unseen.items():
                notify(
                    f"{name}: {counts.total():,} unseen value(s), not met in training, have no "
                    f"effect: {listed(counts, 3)}."
                )
            report(strays, notify)

        yield rows()


def _levels(feature: encoding.Feature) -> list[str | None]:
    return [*feature.levels, *feature.pooled] if isinstance(feature, encoding.Category) else []


def _weights(table: Table, name: str | None, form: Format, notify: Notify) -> np.ndarray:
    if name is not None and (place := table.find(name)) is not None:
        notify(f"Rows are weighted by {name!r}, as in training.")
        return read_weights(table, place, form)
    if name is not None:
        notify(
            f"There is no column {name!r}, which weighted the training rows, so all count alike."
        )
    return np.broadcast_to(1.0, table.n_rows)


def _with_model_names(table: Table, model: Model, target: bool) -> Table:
    """Columns with no names are matched by position, and the target's may be left out."""
    known, used = {*map(str.lower, model.columns)}, {f.name.lower() for f in model.features}
    for name, width in table.vectors.items():
        trained = next(i for i in range(len(known) + 1) if f"{name.lower()}{i + 1}" not in known)
        if trained != width and any(f"{name.lower()}{i + 1}" in used for i in range(trained)):
            raise ValueError(
                f"{name} has {width} columns in {table.source}, but had {trained} in training."
            )
    by_position = not table.named or table.names == [*map(str, range(len(table.names)))]
    if model.named or not by_position:
        return table
    without = [name for name in model.columns if name != model.target.name]
    for names in (model.columns, without)[: 1 if target else 2]:
        if len(names) == len(table.names):
            return replace(table, names=names)
    raise ValueError(
        f"{table.source} has no header and {len(table.names)} columns, but the model was trained "
        f"on {len(model.columns)}, the target among them."
    )


def _csv_cell(text: str) -> str:
    """Text that no spreadsheet runs as a formula. A number or a lone sign is no formula."""
    if text[:1] in "=+-@\t\r" and len(text) > 1 and math.isnan(parse_number(text, "point")):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',;"\n\r') else text
