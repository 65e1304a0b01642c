"""Applying a model to a file, a batch of rows at a time."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from jax_linclass.features import encoding
from jax_linclass.features.columns import Column, batches, survey
from jax_linclass.files.model import Model
from jax_linclass.functions import checked
from jax_linclass.inputs.batch import Matrix
from jax_linclass.output.text import printable
from jax_linclass.tables.arrays import ArrayTable
from jax_linclass.tables.format import Format, Notify, ignore
from jax_linclass.tables.opening import open_table
from jax_linclass.tables.table import Table, listed
from jax_linclass.tables.values import parse_number


def predict(
    model: Model, data: str | os.PathLike, form: Format | None = None, notify: Notify = ignore
) -> tuple[np.ndarray, np.ndarray]:
    """The label (n,) and the probabilities (n, K) of every row of a file, in order."""
    with encoded_rows(model, data, form, notify) as rows:
        parts = [(np.empty(0, int), np.empty((0, len(model.classes))))]
        parts += [_predicted(model, x) for x, _ in rows]
    classes, probabilities = map(np.concatenate, zip(*parts))
    return np.array(model.classes)[classes], probabilities


def write_predictions(
    model: Model,
    data: str | os.PathLike,
    out: BinaryIO,
    form: Format | None = None,
    notify: Notify = ignore,
) -> None:
    """Write CSV in UTF-8, `prediction` and then `p_<class>`, holding only a batch in memory."""
    labels, line = [*map(_csv_cell, model.classes)], "%s" + ",%.9g" * len(model.classes) + "\n"
    header = ["prediction", *(_csv_cell(f"p_{label}") for label in model.classes)]
    with encoded_rows(model, data, form, notify) as rows:
        out.write((",".join(header) + "\n").encode())
        for x, _ in rows:
            classes, p = _predicted(model, x)
            lines = [line % (labels[c], *row) for c, row in zip(classes.tolist(), p.tolist())]
            out.write("".join(lines).encode())


def _predicted(model: Model, x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(checked.predict(model.params, x)), np.asarray(
        checked.predict_proba(model.params, x)
    )


@contextmanager
def encoded_rows(
    model: Model, data: str | os.PathLike, form: Format | None, notify: Notify, target: bool = False
) -> Iterator[Iterator[tuple[Any, Any]]]:
    """Batches of x, each with the target's `Texts` if `target` is set."""
    features: list[Any] = [*model.features, *[model.target] * target]
    wanted, form = (
        [model.target.name, *(feature.name for feature in model.features)],
        form or Format(),
    )
    with open_table(data, wanted, form, notify) as table:
        table = _with_model_names(table, model, target)
        places = [table.find(feature.name) for feature in features]
        if missing := [feature.name for feature, place in zip(features, places) if place is None]:
            raise ValueError(
                f"{table.path} lacks the column(s) {listed(missing)}. It has {listed(table.names)}."
            )
        known = [
            Column(f.name, 0, f.kind, getattr(f, "style", None), getattr(f, "unit", ""))
            for f in features
        ]
        columns = survey(table, form, places, known)  # type: ignore[arg-type]

        def rows() -> Iterator[tuple[Any, Any]]:
            unseen: Counter = Counter()
            dense_width = 0 if encoding.is_sparse(model.features) else len(model.params.w)
            for _, values in batches(table, columns, max(dense_width, 4 * len(model.classes))):
                yield (
                    encoding.encode(model.features, values, unseen),
                    values[-1] if target else None,
                )
            for name, count in (+unseen).items():
                notify(f"{name}: {count:,} unseen value(s), not met in training, have no effect.")
            for complaint in filter(None, map(Column.complaint, columns)):
                notify(complaint)

        yield rows()


def _with_model_names(table: Table, model: Model, target: bool) -> Table:
    """Columns with no names are matched by position, and the target's may be left out."""
    if isinstance(table, ArrayTable) and "x1" in map(str.lower, table.names):
        widths = [
            sum(name[1:].isdecimal() for name in names) for names in (table.names, model.columns)
        ]
        if widths[0] != widths[1]:
            raise ValueError(
                f"x has {widths[0]} columns in {table.path}, but had {widths[1]} in training."
            )
    if table.named or model.named:
        return table
    without = [name for name in model.columns if name != model.target.name]
    for names in (model.columns, without)[: 1 if target else 2]:
        if len(names) == len(table.names):
            return replace(table, names=names)
    raise ValueError(
        f"{table.path} has no header and {len(table.names)} columns, but the model was trained on "
        f"{len(model.columns)}, the target among them."
    )


def _csv_cell(text: str) -> str:
    """Text that no spreadsheet runs as a formula. A number or a lone sign is no formula."""
    text = printable(text)
    if text[:1] in "=+-@" and len(text) > 1 and math.isnan(parse_number(text, "point")):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',;"') else text
