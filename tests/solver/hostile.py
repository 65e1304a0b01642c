"""Problems made to fool a solver, and the least objective that NumPy finds for them."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

N_ROWS, N_COLUMNS = 200, 4
LONG = np.longdouble


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # (n, K) shares
    l2: np.ndarray
    l1: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    ordinary: np.ndarray  # the rows with no sentinel


def draw(seed, n_classes, dtype=np.float64, lasso=False):
    """Heavy tails, near dependence, rare classes and levels, extreme units, offsets, sentinels."""
    rng = np.random.default_rng([seed, n_classes])
    n, d, k, digits = N_ROWS, N_COLUMNS, n_classes - (n_classes == 2), np.finfo(dtype).precision

    def sometimes(chance=0.25):
        return rng.random() < chance

    x = rng.standard_t(rng.choice([0.7, 1.5, 30, 30]), (n, d))
    if sometimes():
        x[:, 2] = rng.random(n) < 0.1
    z = np.clip(x, -4, 4) @ rng.normal(size=(d, n_classes)) * rng.choice([0.3, 1, 3])
    y = np.argmax(z + rng.gumbel(size=z.shape), axis=1)
    y[:n_classes] = range(n_classes)
    if sometimes():
        y = np.where((y == 1) & (np.cumsum(y == 1) > 3), 0, y)
    y = np.eye(n_classes)[y]
    if sometimes(0.15):
        y = 0.9 * y + 0.1 * rng.dirichlet(np.ones(n_classes), n)
    if sometimes(0.35):
        x[:, 1] = x[:, 0] + 10 ** rng.uniform(-0.6 * digits, -1) * x[:, 1]
    elif sometimes():
        x[:, 3] += 10 ** rng.uniform(0, digits / 2)
    if sometimes(0.5):
        x *= 10 ** rng.uniform(-6, 9, d)
    ordinary = np.ones(n, bool)
    for row in rng.integers(n, size=rng.choice([0, 0, 1, 3])):
        ordinary[row] = False
        x[row, rng.integers(d)] = rng.choice([-999, 99999999, 2147483647, -1e12, 1e15, 3e38])
    l2 = np.full(d, 10 ** rng.uniform(-10, 1)) * (rng.random(d) < rng.choice([0, 0.6, 1, 1]))
    l1 = np.zeros(d)
    if lasso:
        l1 += 10 ** rng.uniform(-5, -1) * np.r_[1, rng.random(d - 1) < 0.8]
    weight = np.exp(rng.normal(size=n) * rng.choice([0, 0, 2])) * (
        rng.random(n) > 0.1 * sometimes()
    )
    weight[:n_classes] = 1
    offset = rng.normal(size=(n, k)) * rng.choice([0, 0, 2])
    return Problem(x.astype(dtype), y, l2, l1, weight, offset, ordinary)


def _log_proba(problem, w, b):
    z = problem.x.astype(LONG) @ w + b + problem.offset
    z = np.c_[0 * z, z] if z.shape[1] == 1 else z
    z = z - z.max(axis=1, keepdims=True)
    return z - np.log1p(np.sort(np.exp(z), axis=1)[:, :-1].sum(axis=1, keepdims=True))


def objective(problem, params, smoothing=0.0):
    w, b = (np.asarray(part).astype(LONG) for part in params)
    losses = -(problem.y * _log_proba(problem, w, b)).sum(axis=1)
    penalty = problem.l2 * w.T**2 / 2 + problem.l1 * np.hypot(w.T, smoothing)
    return losses @ problem.weight / problem.weight.sum() + penalty.sum()


def least(problem, *starts):
    """The lowest objective from several starts. Any point at all gives a fair test of a bound."""
    k = problem.offset.shape[1]
    zero = np.zeros((N_COLUMNS, k)), np.zeros(k)
    points = [zero, *starts]
    if not problem.ordinary.all():
        rest = problem._make(a[problem.ordinary] if len(a) == N_ROWS else a for a in problem)
        points.append(_descend(rest, zero))
    with np.errstate(all="ignore"):
        ends = [_descend(problem, point) for point in points]
        return min(objective(problem, end) + rounding(problem, end) for end in ends)


def _descend(problem, params):
    """Newton's method in extended precision, by QR of the Hessian's root. |w| is rounded off."""
    x, theta = problem.x.astype(LONG), np.vstack(params).astype(LONG)
    rows, k = np.c_[x, np.ones(len(x))], theta.shape[1]
    share, unit = problem.weight / problem.weight.sum(), np.abs(x).max(axis=0) + 1e-300
    l2, l1 = (np.append(penalty, 0)[:, None] for penalty in (problem.l2, problem.l1))
    for width in 10.0 ** np.arange(0, -13, -2) if l1.any() else [1.0]:
        smoothing = width * np.minimum(1 / np.median(np.abs(x) + 1e-9 * unit, axis=0), 1e3)

        def value(theta, smoothing=smoothing):
            return objective(problem, (theta[:-1], theta[-1]), smoothing)

        for _ in range(80):
            p = np.exp(_log_proba(problem, theta[:-1], theta[-1]))
            soft = np.hypot(theta, np.append(smoothing, 1)[:, None])
            slope = rows.T @ ((p - problem.y)[:, -k:] * share[:, None])
            slope += l2 * theta + l1 * theta / soft
            roots = np.sqrt(p * share[:, None])[..., None] * (np.eye(p.shape[1]) - p[:, None])
            root = (rows[:, None, :, None] * roots[:, :, None, -k:]).reshape(-1, theta.size)
            ridge = l2 + l1 * (np.append(smoothing, 1)[:, None] / soft) ** 2 / soft
            root = np.vstack([root, np.diag(np.sqrt(ridge).ravel())])
            size = np.sqrt((root**2).sum(axis=0)) + 1e-300
            scaled = np.vstack([root / size, 1e-12 * np.eye(theta.size)]).astype(float)
            r = np.linalg.qr(scaled, mode="r")
            step = linalg.cho_solve(
                (r, False), np.clip(slope.ravel() / size, -1e99, 1e99).astype(float)
            )
            step = (step / size).reshape(theta.shape)
            step -= step.mean(axis=1, keepdims=True) * (k > 1) * (l1 == 0)
            before, length = value(theta), 1.0
            while not value(theta - length * step) < before and length > 1e-12:
                length /= 4
            while value(theta - 2 * length * step) < value(theta - length * step) < before:
                length *= 2
            if not value(theta - length * step) < before * (1 - 1e-15):
                break
            theta -= length * step
    return theta[:-1], theta[-1]


def rounding(problem, params):
    """What extended precision itself may be off by, in the objective near `params`."""
    w, b = (np.asarray(part).astype(LONG) for part in params)
    slopes = np.abs(np.exp(_log_proba(problem, w, b)) - problem.y)[:, -len(b) :]
    terms = (slopes * (np.abs(problem.x) @ np.abs(w))).sum(axis=1)
    return np.finfo(LONG).eps * np.average(terms, weights=problem.weight) + 1e-15 * objective(
        problem, params
    )
