"""The eager loop, for concrete data: ordinary Python, in which only the passes may be compiled."""

from collections.abc import Callable
from typing import NamedTuple

from jax_linclass.solver import termination
from jax_linclass.solver.gap import Proof
from jax_linclass.solver.lasso.proximal_newton import ProximalNewton
from jax_linclass.solver.line_search import search
from jax_linclass.solver.objective import Point, slope_along
from jax_linclass.solver.quasi_newton import QuasiNewton
from jax_linclass.solver.result import Status
from jax_linclass.solver.stage import Stage

Method = QuasiNewton | ProximalNewton  # the rule for the next step, with all that it remembers


class Solution(NamedTuple):
    point: Point
    proof: Proof
    status: Status
    n_iter: int
    method: Method | None


def minimise(
    stage: Stage,
    point: Point,
    method: Method,
    n_iter: int,
    report: Callable[[Solution], None] | None,
) -> Solution:
    """Descend from the point, after `n_iter` earlier steps, until it is proved or cannot be."""
    test, stuck = termination.first_test(n_iter), False
    while True:
        # 1. Propose a step. Its decrement is the fall in the objective that it promises.
        threshold = termination.proof_threshold(stage, test, point)
        method, step = method.propose(stage, point, termination.goal(stage, threshold))
        decrement = abs(float(slope_along(stage.problem, point.theta, point.gradient, step))) / 2
        test = test.after(decrement)

        # 2. If it promises next to nothing, try the proof.
        final = stuck or n_iter >= stage.max_iter or termination.is_at_floor(stage, test, point)
        if final or termination.is_due(stage, test, threshold, n_iter):
            test = termination.run(stage, test, point, method.model(stage, point), n_iter, final)
            if test.passed or test.hopeless or final:
                break
        if report is not None:
            report(Solution(point, test.proof, Status.ITERATION_LIMIT, n_iter, method))

        # 3. Move along the step, and learn from how far it went.
        found = search(stage.rows, stage.problem, point, step, method.extends(stage))
        method, stuck = method.after(stage, point, found)
        if found.point is not None:
            point, n_iter = found.point, n_iter + 1

    failure = Status.ITERATION_LIMIT if n_iter >= stage.max_iter else Status.STALLED
    return Solution(point, test.proof, Status.CONVERGED if test.passed else failure, n_iter, method)
