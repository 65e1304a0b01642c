"""How well a model does on labelled rows."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from jax_linclass.core import losses
from jax_linclass.core.arrays import softmax
from jax_linclass.core.model import Params
from jax_linclass.files.model import Model
from jax_linclass.files.prediction import encoded_rows
from jax_linclass.functions.checked import logits
from jax_linclass.research.cross_validation import held_out_losses
from jax_linclass.tables.format import Format, Notify, ignore
from jax_linclass.tables.table import listed
from jax_linclass.tables.values import is_missing

MOST_KEPT = 2**24  # probabilities; beyond that, AUC and calibration come from an even sample


@dataclass
class Evaluation:
    """Figures for some rows.

    Attributes:
        confusion: (K, K), the weight of each true class (down) by predicted class (across).
        y, probabilities: (m,) and (m, K), for all rows or, past 16 million values, an even sample.
    """

    classes: list[str]
    n_rows: int
    log_loss: float
    confusion: np.ndarray
    y: np.ndarray = field(repr=False)
    probabilities: np.ndarray = field(repr=False)

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.confusion.sum())

    def per_class(self) -> dict[str, np.ndarray]:
        """Rows, precision, recall, F1 and AUC against the rest, each (K,). NaN where undefined."""
        from sklearn.metrics import roc_auc_score

        hits, rows, called = np.diag(self.confusion), self.confusion.sum(1), self.confusion.sum(0)
        auc = [
            roc_auc_score(self.y == c, p) if 0 < np.sum(self.y == c) < len(self.y) else np.nan
            for c, p in enumerate(self.probabilities.T)
        ]
        with np.errstate(invalid="ignore"):
            shares = {
                "precision": hits / called,
                "recall": hits / rows,
                "f1": 2 * hits / (rows + called),
            }
        return {"rows": rows.round().astype(int), **shares, "auc": np.array(auc)}


def evaluate(
    model: Model, data: str | os.PathLike, form: Format | None = None, notify: Notify = ignore
) -> Evaluation:
    """Score a model on a file that has its target column."""
    unlabelled = 0

    def labelled(rows: Iterable) -> Iterable:
        nonlocal unlabelled
        for x, texts in rows:
            y, missing = model.target.codes(texts), texts.map(is_missing, bool)
            if (foreign := (y < 0) & ~missing).any():
                labels = [texts.spellings[code] for code in np.unique(texts.codes[foreign])]
                raise ValueError(
                    f"{data} has the label(s) {listed(labels, 5)}, but the model's classes are "
                    f"{listed(model.classes)}. Correct or remove those rows."
                )
            unlabelled += missing.sum()
            yield x[~missing], y[~missing], np.ones((~missing).sum())

    with encoded_rows(model, data, form, notify, target=True) as rows:
        found = score(model.params, model.classes, labelled(rows))
    if found is None:
        raise ValueError(f"{data} has no row with a value in {model.target.name!r}.")
    if unlabelled:
        notify(f"Left out {unlabelled:,} row(s) with no target.")
    return found


def score(params: Params, classes: list[str], batches: Iterable) -> Evaluation | None:
    """From batches of (x, y, weight). None if they hold no rows."""
    n_classes, n_rows, loss, stride = len(classes), 0, 0.0, 1
    confusion, kept = np.zeros((n_classes, n_classes)), []
    for x, y, weight, *_ in batches:
        if not len(y):
            continue
        z = logits(params, x).T
        p = np.asarray(softmax(losses.class_logits(z)).T)
        loss += weight @ held_out_losses(z, losses.targets(y, z))
        np.add.at(confusion, (y, losses.decision(z)), weight)
        kept.append((y[::stride].copy(), p[::stride].copy()))
        n_rows += len(y)
        if n_rows * n_classes > MOST_KEPT * stride:
            kept, stride = [(y[::2].copy(), p[::2].copy()) for y, p in kept], 2 * stride
    if not n_rows:
        return None
    return Evaluation(
        classes, n_rows, loss / confusion.sum(), confusion, *map(np.concatenate, zip(*kept))
    )
