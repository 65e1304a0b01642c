"""A broken preconditioner still arrives, only later. So each has a budget of steps."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import jax_linclass as lc
from jax_linclass.solver import quasi_newton
from tests import oracle

X, Y = load_digits(return_X_y=True)
X, Y = X[Y < 5] * np.geomspace(0.01, 1, 64), Y[Y < 5]


@pytest.mark.parametrize(
    ("name", "n_rows", "budget"),
    [
        ("whole", None, 16),
        ("whole", 500, 18),
        ("blocks", None, 20),
        ("blocks", 700, 28),
        ("shared basis", None, 75),
        ("diagonal", None, 80),
    ],
)
def test_each_preconditioner_has_a_budget_of_steps(name, n_rows, budget, monkeypatch):
    oracle.offer_only(monkeypatch, name, n_rows)
    assert lc.fit(X, Y, 1e-3).n_iter <= budget


def test_the_lasso_has_a_budget_of_steps():
    assert lc.fit(X, Y, 1e-3, 1e-3).n_iter <= 18


@pytest.fixture
def ranks(monkeypatch):
    """Of the preconditioners that are bought, in order."""
    ranks, buy = [], quasi_newton.QuasiNewton._buy
    monkeypatch.setattr(
        quasi_newton.QuasiNewton, "_buy", lambda *args: ranks.append(args[1]) or buy(*args)
    )
    return ranks


@pytest.mark.parametrize("correlated", [False, True])
def test_a_costly_preconditioner_is_bought_only_by_a_hard_problem(correlated, ranks):
    x, y = oracle.draw(n=4000, d=900)
    if correlated:
        rotation = np.linalg.qr(x[:900])[0]
        x = (x * np.geomspace(1, 1e3, 900)) @ rotation
    result = lc.fit(x, y, 1e-3)
    assert ranks[0] == 0 and any(ranks) == correlated and result.n_iter < 60


def test_many_classes_do_not_rebuild_their_preconditioner_at_every_other_step(ranks):
    x, y = np.random.default_rng(0).standard_normal((2000, 200), np.float32), np.arange(2000) % 200
    assert lc.fit(x, y, 1 / 2000, jit=False).n_iter < 45 and len(ranks) <= 11
