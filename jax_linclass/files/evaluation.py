"""How well a model does on labelled rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from jax_linclass.core import losses
from jax_linclass.core.arrays import softmax
from jax_linclass.core.model import Params
from jax_linclass.files.features.target import used_weights
from jax_linclass.files.model import Model
from jax_linclass.files.prediction import decide, encoded_rows
from jax_linclass.files.tables.format import Format, Notify, ignore
from jax_linclass.files.tables.opening import Data
from jax_linclass.files.tables.table import listed
from jax_linclass.files.tables.values import is_missing, is_sheet_error
from jax_linclass.functions.checked import logits
from jax_linclass.functions.scores import auc, held_out_losses
from jax_linclass.inputs.batch import Batch
from jax_linclass.inputs.sampling import covering_sample, restored

MOST_KEPT = 2**24  # probabilities; beyond that, AUC and calibration come from a sample


@dataclass(frozen=True)
class Evaluation:
    """Figures for some rows.

    Attributes:
        confusion: (K, K), the weight of each true class (down) by predicted class (across).
        y, probabilities, weight: (m,), (m, K) and (m,), for all rows or, past 16 million values,
            for a random sample that covers every class.
    """

    classes: list[str]
    n_rows: int
    log_loss: float
    confusion: np.ndarray
    y: np.ndarray = field(repr=False)
    probabilities: np.ndarray = field(repr=False)
    weight: np.ndarray = field(repr=False)

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.confusion.sum())

    def per_class(self) -> dict[str, np.ndarray]:
        """Rows, precision, recall, F1 and AUC against the rest, each (K,). NaN where undefined."""
        hits, rows, called = np.diag(self.confusion), self.confusion.sum(1), self.confusion.sum(0)
        areas = [auc(p, self.y == c, self.weight) for c, p in enumerate(self.probabilities.T)]
        with np.errstate(invalid="ignore"):
            shares = {
                "precision": hits / called,
                "recall": hits / rows,
                "f1": 2 * hits / (rows + called),
            }
        return {"rows": rows.round().astype(int), **shares, "auc": np.array(areas)}


def evaluate(
    model: Model, data: Data, form: Format | None = None, notify: Notify = ignore
) -> Evaluation:
    """Score a model on a file or frame that has its target column, and perhaps its weights."""
    unlabelled, n_read, name = 0, 0, model.target.name

    def labelled(rows: Iterable) -> Iterator[Batch]:
        nonlocal unlabelled, n_read
        for x, texts, weight in rows:
            y = model.target.codes(texts)
            unknown = (text for text in texts.counts(y < 0) if text and not is_missing(text))
            if foreign := [text for text in unknown if not is_sheet_error(text)]:
                raise ValueError(
                    f"Column {name!r} has the label(s) {listed(foreign, 5)}, but the model's "
                    f"classes are {listed(model.classes)}. Correct or remove those rows."
                )
            weight = used_weights(weight, y >= 0, str(model.weight), n_read)
            unlabelled, n_read = unlabelled + (y < 0).sum(), n_read + len(y)
            yield Batch(x[weight > 0], y[weight > 0], weight[weight > 0])

    with encoded_rows(model, data, form, notify, target=True) as rows:
        found = score(model.params, model.classes, model.threshold, labelled(rows), model.counts)
    if found is None:
        raise ValueError(f"No row has a value in {name!r}.")
    if unlabelled:
        notify(f"Left out {unlabelled:,} row(s) with no target.")
    return found


def score(
    params: Params,
    classes: list[str],
    threshold: float | None,
    batches: Iterable[Batch],
    counts: bool,
) -> Evaluation | None:
    """None if the batches hold no rows. `counts` is whether weights stand for repeated rows."""
    n_rows, loss, size, rng = 0, 0.0, MOST_KEPT // len(classes), np.random.default_rng(0)
    confusion, kept = np.zeros((len(classes), len(classes))), []

    def sample(kept: list[tuple]) -> tuple:
        y, keys, *rest = map(np.concatenate, zip(*kept))
        rows = covering_sample(y, size, keys)
        return tuple(part[rows] for part in (y, keys, *rest))

    for x, y, weight, _ in (batch for batch in batches if len(batch.y)):
        z = logits(params, x).T
        p = np.asarray(softmax(losses.class_logits(z)).T)
        loss, n_rows = loss + weight @ held_out_losses(z, losses.targets(y, z)), n_rows + len(y)
        np.add.at(confusion, (y, decide(p, threshold)), weight)
        kept.append((y, rng.random(len(y)), p, weight))
        kept = [sample(kept)] if sum(len(part[0]) for part in kept) > 1.5 * size else kept
    if not n_rows:
        return None
    y, _, p, weight = sample(kept)
    weight = restored(y, weight, confusion.sum(axis=1))
    n_rows = round(confusion.sum()) if counts else n_rows
    return Evaluation(classes, n_rows, loss / confusion.sum(), confusion, y, p, weight)
