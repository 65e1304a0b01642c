"""A look at a task without fitting it, for working sets, grids and inference."""

from typing import NamedTuple

import numpy as np

from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Rows
from jax_linclass.solver.attempting import WarmStart
from jax_linclass.solver.problem import Point, Problem, evaluate, starting_point
from jax_linclass.solver.result import Status
from jax_linclass.solver.task import Task


class Examined(NamedTuple):
    rows: Rows  # whose sums are NumPy's arrays
    problem: Problem
    point: Point


@np.errstate(all="ignore")
def examine(
    task: Task, l2: Matrix, l1: Matrix, warm: WarmStart, weights: Matrix = None
) -> Examined:
    """At the parameters of a warm start that has been staged, or else at the base rates."""
    rows = task.data.driven(task.data.reweighted(warm.rows, weights))
    request = task.request(l2, l1, warm.params, np.dtype(warm.dtype))
    problem = request.problem(rows)
    if not problem.valid and weights is None:
        task.data.find_bad_value()
        raise ValueError(Status.INVALID_INPUT.message)
    return Examined(rows, problem, evaluate(rows, problem, starting_point(problem, request.guess)))
