"""What to try next when a solve ends without a proof: more patience, precision or care."""

from typing import NamedTuple

import numpy as np

from jax_linclass.solver.plan import Plan
from jax_linclass.solver.result import Status
from jax_linclass.solver.solve import Request, Solution

HASTY_ITER, UNHURRIED_ITER = 150, 1200


class Attempt(NamedTuple):
    plan: Plan
    dtype: np.dtype
    patient: bool

    def applied(self, request: Request, max_iter: float) -> Request:
        limits = request.limits._replace(max_iter=np.int32(max_iter), patient=np.bool(self.patient))  # type: ignore[arg-type]
        return request._replace(plan=self.plan, limits=limits)


class Ladder(NamedTuple):
    """The attempts that may follow the first."""

    precise: Attempt
    careful: Attempt

    def most_steps(self, attempt: Attempt) -> float:
        """A plan gives way early to better curvature, and late to a better proof alone."""
        if attempt.plan == self.careful.plan:
            return np.inf
        kind = attempt.plan.curvature
        unhurried = kind == self.careful.plan.curvature and not kind.complete
        return UNHURRIED_ITER if unhurried else HASTY_ITER

    def next_attempt(
        self, last: Attempt, solution: Solution, dropped: bool, spent: bool
    ) -> Attempt | None:
        """`dropped` is whether `last` led to finding redundant columns, and `spent` whether the
        user's limit on steps has been reached."""
        precise, careful = self
        if solution.status == Status.INVALID_INPUT:  # it may only be too large for float32
            return None if last.dtype == precise.dtype else precise._replace(patient=False)
        if solution.stopped_short and dropped:
            return last
        if not solution.stopped_short or spent or last == careful:
            return None
        curable = last.dtype != precise.dtype or not solution.proof.singular
        stalled = solution.status == Status.STALLED
        return precise if stalled and curable and last != precise else careful
