"""The quadratic model that gives Newton's step, built eagerly."""

from jax_linclass.rows.block import Rows
from jax_linclass.solver import hessian
from jax_linclass.solver.gap import MOST_LOST, Model
from jax_linclass.solver.objective import Mask, Probabilities, Problem, on_other_rows
from jax_linclass.solver.sampling import draw_rows, sample

MOST_REBUILDS = 2


def newton_model(
    rows: Rows,
    problem: Problem,
    at: Probabilities,
    moving: Mask,
    n_rows: int,
    selection: hessian.Selection = hessian.EVERYTHING,
    careful: bool = False,
) -> Model:
    """From a sample of `n_rows`. If it is `careful`, a Hessian that has lost digits is built again
    in better axes."""
    moving, drawn = selection.of(moving), draw_rows(rows, at, n_rows)
    rows, at = sample(rows, drawn, moving.size), at if drawn is None else on_other_rows(at)
    matrix = hessian.penalised_hessian(rows, problem, at, selection)
    matrix, damping = hessian.damped_for_lasso(matrix, problem, selection)
    factor = hessian.factorise(matrix, moving, selection)
    for _ in range(MOST_REBUILDS if careful else 0):
        if factor.lost < MOST_LOST / 1000:
            break
        bases = hessian.class_bases(factor, len(moving))
        matrix = hessian.penalised_hessian(rows, problem, at, selection, bases, damping)
        factor = hessian.factorise(matrix, moving, selection, bases)
    return Model(factor, rows, at, damping, drawn)
