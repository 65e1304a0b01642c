"""Random samples of rows that cover every class, for when all rows would be too many."""

import numpy as np

MOST_RESERVED = 20  # rows of each class that are kept whatever their chance


def covering_sample(y: np.ndarray, size: int, keys: np.ndarray | None = None) -> np.ndarray:
    """Rows in order: those with the least random `keys`, and some of each class in any case.

    A sample of several such samples is the sample of all their rows.
    """
    if len(y) <= size:
        return np.arange(len(y))
    keys = np.random.default_rng(0).random(len(y)) if keys is None else keys
    order, counts = np.lexsort([keys, y]), np.bincount(y)
    ranks = np.arange(len(y)) - (np.cumsum(counts) - counts)[y[order]]
    reserved = ranks < np.clip(size // (2 * len(counts)), 1, MOST_RESERVED)
    chosen = np.argsort(np.where(reserved, -1, keys[order]), kind="stable")
    return np.sort(order[chosen[: max(size, reserved.sum())]])


def restored(y: np.ndarray, weight: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """A sample's weights, scaled so that each class weighs what it does among all rows."""
    return weight * class_weights[y] / np.bincount(y, weight)[y]
