"""Made-up data, and answers for it from NumPy and SciPy alone."""

import contextlib
from functools import partial

import jax
import numpy as np
from scipy.special import log_softmax

from jax_linclass.solver import precision, solve
from jax_linclass.solver.preconditioners import offers


def draw(n_classes=2, seed=0, n=200, d=4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d))
    z = x @ rng.normal(size=(d, n_classes)) * 1.5 / np.sqrt(d)
    return x, np.argmax(z + rng.gumbel(size=z.shape), axis=1)


def shares(y, n_classes):
    y = np.asarray(y)
    if y.ndim == 2:
        return y
    return np.c_[1 - y, y] if n_classes == 2 else np.eye(n_classes)[y.astype(int)]


def log_proba(params, x, offset=0):
    w, b = (np.asarray(part, np.float64) for part in params)
    z = x.astype(np.float64) @ w + b + offset
    return log_softmax(np.c_[0 * z, z] if len(b) == 1 else z, axis=1)


def proba(params, x, offset=0):
    return np.exp(log_proba(params, x, offset))


def objective(params, x, y, l2=0.0, l1=0.0, weight=None, offset=0):
    log_p, w = log_proba(params, x, offset), np.asarray(params[0], np.float64)
    losses = -(shares(y, log_p.shape[1]) * log_p).sum(axis=1)
    return np.average(losses, weights=weight) + np.sum(l2 * w.T * w.T / 2 + l1 * np.abs(w.T))


def gradient(params, x, y, l2=0.0, weight=None, offset=0):
    p, k = proba(params, x, offset), len(params[1])
    weight = np.ones(len(p)) if weight is None else weight
    slopes = (p - shares(y, p.shape[1]))[:, -k:] * weight[:, None] / weight.sum()
    return x.T @ slopes + (l2 * np.asarray(params[0]).T).T, slopes.sum(axis=0)


def newton(x, y, l2=0.0, weight=None, offset=0, n_classes=None):
    """The optimum, on standardised columns, with step halving and a pseudo-inverse."""
    x = np.asarray(x, np.float64)
    n_classes = n_classes or (y.shape[1] if y.ndim == 2 else max(int(y.max()) + 1, 2))
    k, centre = n_classes - (n_classes == 2), x.mean(axis=0)
    unit = np.hypot(x.std(axis=0), np.sqrt(l2))
    scaled, ridge = (x - centre) / unit, l2 / unit**2
    rows = np.c_[scaled, np.ones(len(x))]
    share = np.full(len(x), 1 / len(x)) if weight is None else weight / weight.sum()

    def value(theta):
        return objective((theta[:-1], theta[-1]), scaled, y, ridge, 0, weight, offset)

    theta = np.zeros((rows.shape[1], k))
    for _ in range(300):
        params = theta[:-1], theta[-1]
        slope = np.vstack(gradient(params, scaled, y, ridge, weight, offset)).ravel()
        p = proba(params, scaled, offset)[:, -k:]
        bends = share[:, None, None] * (p[:, :, None] * np.eye(k) - p[:, :, None] * p[:, None])
        hessian = np.einsum("ni,nab,nj->iajb", rows, bends, rows, optimize=True).reshape(
            theta.size, -1
        )
        hessian = hessian + np.diag(np.repeat(np.append(ridge, 0), k))
        step = np.linalg.pinv(hessian, 1e-14, hermitian=True) @ slope
        settled = step @ slope < 1e-20
        while value(theta - step.reshape(-1, k)) > value(theta) + 1e-15:
            step /= 2
        theta -= step.reshape(-1, k)
        if settled:
            w = theta[:-1] / unit[:, None]
            return w, theta[-1] - centre @ w
    raise AssertionError("the oracle did not converge")


def optimality_error(params, x, y, l2, l1, weight=None, offset=0):
    """How far the conditions for an optimum under L1 are from holding."""
    slope, bias_slope = (part.T for part in gradient(params, x, y, l2, weight, offset))
    w = np.asarray(params[0]).T
    error = np.where(w == 0, np.maximum(np.abs(slope) - l1, 0), slope + l1 * np.sign(w))
    return max(np.abs(error).max(), np.abs(bias_slope).max())


def assert_close(found, expected, tol=1e-7):
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(
            np.asarray(one), np.asarray(other), rtol=tol, atol=tol, equal_nan=False
        )


@contextlib.contextmanager
def compilations():
    seen = []

    def listen(event, duration, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def offer_only(monkeypatch, name, n_rows=None):
    """Let the solver buy just one kind of preconditioner for some hundreds of steps."""
    builders = {
        "diagonal": lambda costs: partial(offers.diagonal_of, 2, costs.n),
        "shared basis": lambda costs: partial(offers.diagonal_of, costs.m, n_rows or costs.n),
        "blocks": lambda costs: partial(offers.blocks_of, n_rows or costs.n),
        "whole": lambda costs: partial(offers.whole_hessian, n_rows or costs.n, False),
    }

    def only(costs, careful=False):
        if careful:
            return offers.offers(costs, True)
        late = offers.Offer(1000, partial(offers.whole_hessian, costs.n, False))
        return [offers.Offer(4, builders[name](costs)), late]

    monkeypatch.setattr(solve, "offers", only)
    monkeypatch.setattr(solve, "CHEAP_HESSIAN_SECONDS", 0)


def start_in_float32(monkeypatch):
    monkeypatch.setattr(precision, "repays_a_copy_in_float32", lambda *_: True)
