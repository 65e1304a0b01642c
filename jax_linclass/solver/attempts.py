"""What to try next when a solve ends without a proof: more patience, precision or care."""

from typing import NamedTuple

import numpy as np

from jax_linclass.solver.plan import Plan
from jax_linclass.solver.result import Status
from jax_linclass.solver.solve import Solution

HASTY_ITER = 150


class Attempt(NamedTuple):
    plan: Plan
    dtype: np.dtype
    patient: bool


def most_steps(attempt: Attempt, careful: Attempt) -> float:
    """A plan gives way early if better curvature can be had, and late if only precision can."""
    if attempt.plan == careful.plan:
        return np.inf
    alike = attempt.plan.kind == careful.plan.kind != "full"
    return HASTY_ITER * (8 if alike and attempt.plan.sample_rows is None else 1)


def next_attempt(
    last: Attempt, solution: Solution, dropped: bool, precise: Attempt, careful: Attempt
) -> Attempt | None:
    """`dropped` is whether the last attempt led to the discovery of redundant columns."""
    if solution.status == Status.INVALID_INPUT:  # it may only be too large for float32
        return None if last.dtype == precise.dtype else precise._replace(patient=False)
    if not solution.stopped_short:
        return None
    if dropped:
        return last
    if last == careful:
        return None
    curable = last.dtype != precise.dtype or not solution.proof.singular
    return precise if solution.status == Status.STALLED and curable and last != precise else careful
