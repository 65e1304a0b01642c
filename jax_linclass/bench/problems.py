"""Made-up problems, so that the benchmark needs no data."""

import re
from typing import NamedTuple

import numpy as np

from jax_linclass.core import losses
from jax_linclass.core.model import Params

FAMILY = 20  # classes that look alike
CHUNK_ROWS = 2**14


class Shape(NamedTuple):
    rows: int
    features: int
    classes: int

    def __str__(self) -> str:
        return "x".join(map(str, self))


def as_shape(shape: str | tuple) -> Shape:
    text = shape if isinstance(shape, str) else "x".join(map(str, shape))
    found = re.fullmatch(r"(\d+)x(\d+)x(\d+)", re.sub(r"[,_ ]", "", text.lower()))
    made = Shape(*map(int, found.groups())) if found else Shape(0, 0, 0)
    if not (made.rows >= made.classes >= 2 and made.features):
        raise ValueError(
            f"A shape is ROWSxFEATURESxCLASSES, as in 100000x512x10, with two classes or more and "
            f"a row for each, not {text!r}."
        )
    return made


class Problem(NamedTuple):
    x: np.ndarray  # float32
    y: np.ndarray
    n_classes: int
    params: Params  # half way to the truth
    gradient: np.ndarray  # in `w` there, by NumPy in float64

    @property
    def shape(self) -> Shape:
        return Shape(*self.x.shape, self.n_classes)  # type: ignore[call-arg]


def drawn(shape: Shape) -> Problem:
    """Normal features, and labels from a model."""
    (n, d, n_classes), rng = shape, np.random.default_rng(0)
    w = rng.normal(size=(d, losses.n_logits(n_classes))) / np.sqrt(d)
    x, y, gradient = rng.standard_normal((n, d), np.float32), np.empty(n, np.int32), 0 * w
    for rows in _chunks(n):
        z = (x[rows] @ w).T
        y[rows] = np.argmax(
            2 * losses.class_logits(z) + rng.gumbel(size=(n_classes, z.shape[1])), axis=0
        )
        gradient += (
            losses.residual(losses.probabilities(z), losses.targets(y[rows], z)) @ x[rows]
        ).T / n
    return Problem(x, y, n_classes, Params(w, 0 * w[0]), gradient)


def embeddings(n: int, d: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """x (n, d) in float32 and y (n,), like an image model's: classes come in families that look
    alike, and the columns are correlated, with a spectrum that falls."""
    rng, y = np.random.default_rng(0), np.arange(n, dtype=np.int32) % n_classes
    families, own = (rng.normal(size=(n_classes, d)) / np.sqrt(d) for _ in range(2))
    centres = (5 * families[np.arange(n_classes) // FAMILY] + 3.5 * own).astype(np.float32)
    rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
    mixing = (1.5 * rotation / np.arange(1, d + 1)[:, None] ** 0.4).astype(np.float32)
    x, y = np.empty((n, d), np.float32), rng.permutation(y)
    for rows in _chunks(n):
        x[rows] = (centres[y[rows]] + rng.standard_normal(x[rows].shape, np.float32)) @ mixing + 0.2
    return x, y


def _chunks(n: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, n, CHUNK_ROWS)]
