"""A quadratic model for the proof, where the solver has none at hand that will do."""

import numpy as np

from jax_linclass.inputs.batch import Matrix
from jax_linclass.solver import hessian
from jax_linclass.solver.gap import Model
from jax_linclass.solver.newton import newton_model
from jax_linclass.solver.objective import Mask, Point, Problem, probabilities_at
from jax_linclass.solver.stage import Stage

SHORT_PASS_SECONDS = 3e-4  # then choosing columns takes longer than solving for all
LEAST_ROW_SHARE = 1 / 32


def choose_parameters(
    stage: Stage, point: Point, budget: float, target: float
) -> tuple[Mask, float]:
    """The parameters for the proof's Newton step, and about what the others will add to the gap.

    Those with no penalty must be among them. Then come the columns that the penalty holds least,
    until the rest would do or the budget, in passes, is spent.
    """
    problem, costs = stage.problem, stage.costs
    moving, has_l1 = hessian.without_reference(problem, point.theta), problem.l1 is not None

    def affordable(chosen: Matrix) -> bool:
        order = int(chosen.sum()) if has_l1 else chosen.size
        price = costs.hessian(costs.sample_rows(order, 0), order)
        return order <= hessian.MAX_ORDER and price <= budget

    if (has_l1 or costs.pass_seconds < SHORT_PASS_SECONDS) and affordable(moving):
        return moving, 0.0
    strength = problem.l2 if problem.l1 is None else problem.l2 + problem.l1**2
    columns = np.flatnonzero(moving.any(axis=0))[::-1]  # the bias first
    columns = columns[np.argsort(strength[columns], kind="stable")]
    gaps = _unsolved_gaps(problem, point)[columns]
    count = int(np.count_nonzero(strength[columns] == 0))
    count = count if costs.k * count <= hessian.MAX_ORDER else 1

    def rest(count: int) -> float:
        return float(gaps[count:].sum() if problem.l2.any() else gaps[count:].max(initial=0))

    while rest(count) > target / 2 and affordable(moving[:, columns[: 2 * count + 1]]):
        count = 2 * count + 1
    chosen = np.zeros(len(strength), bool)
    chosen[columns[:count]] = True
    return moving & chosen, rest(count)


def _unsolved_gaps(problem: Problem, point: Point) -> Matrix:
    """What each column adds to the gap if the step leaves it out."""
    (theta, _, slope, _), l2, l1 = point, problem.l2, problem.l1
    if l1 is not None:
        slope = (slope + l1 * np.sign(theta)) * (theta != 0)
    gaps = np.where(l2 > 0, (slope * slope).sum(axis=0) / (2 * l2), 0)
    if l1 is None:
        return gaps
    return np.where((l2 == 0) & (l1 > 0), abs(slope).max(axis=0) / l1 * point.objective, gaps)


def fresh_model(stage: Stage, point: Point, moving: Mask, all_rows: bool) -> Model:
    (rows, problem, costs), selection = stage[:3], hessian.EVERYTHING
    if problem.l1 is not None or not moving[:, :-1].any(axis=0).all():
        selection = hessian.select(moving, problem.l1 is not None, padded=rows.host is None)
    n_rows = max(costs.sample_rows(selection.of(moving).size, 1), int(costs.n * LEAST_ROW_SHARE))
    at, n_rows = probabilities_at(point), costs.n if all_rows else n_rows
    model = newton_model(rows, problem, at, moving, n_rows, selection, stage.careful)
    return model._replace(at=None) if model.draw is None else model
