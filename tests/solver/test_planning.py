import numpy as np
import pytest
from sklearn.datasets import load_digits

import jax_linclass as lc
from jax_linclass.runtime.profile import CPU, GPU
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.curvature.diagonal import Diagonal
from jax_linclass.solver.curvature.exact import Exact
from jax_linclass.solver.curvature.matrices import Full, PerClass
from jax_linclass.solver.planning import careful_plan, choose_plan
from tests import oracle


def plan_for(profile, n, d, n_classes, entries=None, words=1, **options):
    costs = Costs(profile, n, d + 1, n_classes - (n_classes == 2), entries, words)
    return choose_plan(costs, n_classes, **options), costs


@pytest.mark.parametrize(
    ("profile", "shape", "kind", "sampled"),
    [
        (CPU, (150, 4, 3), Full, False),
        (CPU, (330_000, 139, 2), Full, True),
        (CPU, (20_000, 16, 26), Full, True),
        (CPU, (60_000, 784, 10), PerClass, True),
        (CPU, (20_000, 1024, 1000), Diagonal, False),
        (CPU, (5_000, 256, 250), Diagonal, False),
        (CPU, (50_000, 256, 250), PerClass, True),
        (CPU, (20_000, 74_000, 20, 128), Diagonal, False),
        (GPU, (20_000, 139, 2), Full, False),
        (GPU, (20_000, 100, 10), Full, True),
        (CPU, (20_000, 100, 10), PerClass, True),
        (GPU, (1_280_000, 768, 1000), Diagonal, False),
    ],
)
def test_the_choice_of_curvature(profile, shape, kind, sampled):
    curvature = plan_for(profile, *shape)[0].curvature
    assert (type(curvature), curvature.sample_rows is not None) == (kind, sampled)


def test_dense_columns_share_a_basis_where_matrices_cost_too_much():
    assert plan_for(CPU, 10_000, 1024, 40)[0].curvature == Diagonal(1024)
    assert plan_for(CPU, 500, 2048, 5)[0].curvature == Diagonal(64)


def test_the_proof_takes_every_unpenalised_column_that_it_can():
    assert plan_for(CPU, 20_000, 400, 10, n_unpenalised=400)[0].exact_columns == 401
    assert plan_for(CPU, 20_000, 74_000, 2, 128, n_unpenalised=7)[0].exact_columns == 8
    assert plan_for(CPU, 60_000, 784, 10)[0].exact_columns < 100
    assert careful_plan(*plan_for(CPU, 20_000, 400, 10), 1000).curvature == Exact()


@pytest.mark.parametrize(
    ("curvature", "l1", "budget"),
    [
        (Full(), 0, 16),
        (Full(1000), 0, 18),
        (PerClass(), 0, 20),
        (PerClass(700, 3), 0, 28),
        (Diagonal(64), 0, 75),
        (Diagonal(), 0, 80),
        (Full(), 1e-3, 18),
        (PerClass(), 1e-3, 100),
    ],
    ids=str,
)
def test_each_curvature_has_a_budget_of_iterations(curvature, l1, budget, monkeypatch):
    """A broken preconditioner still arrives, only later."""
    x, y = load_digits(return_X_y=True)
    oracle.replan(monkeypatch, curvature=curvature, polish=False, measure_passes=4)
    result = lc.fit(x[y < 5] * np.geomspace(0.01, 1, 64), y[y < 5], 1e-3, l1)
    assert result.n_iter <= budget
