"""What to try next when a solve ends without a proof: more patience, precision or care."""

from typing import NamedTuple

import numpy as np

from jax_linclass.solver.plan import Plan
from jax_linclass.solver.result import Status
from jax_linclass.solver.solve import Request, Solution

HASTY_ITER, UNHURRIED_ITER = 150, 1200
CAREFUL_MEASUREMENTS = 2  # that a careful attempt takes at the least


class Attempt(NamedTuple):
    plan: Plan
    dtype: np.dtype
    patient: bool
    descends: bool = True  # or only tries the proof where the last attempt ended

    def applied(self, request: Request, max_iter: float) -> Request:
        limits = request.limits._replace(max_iter=np.int32(max_iter), patient=np.bool(self.patient))  # type: ignore[arg-type]
        return request._replace(plan=self.plan, limits=limits)


class Ladder(NamedTuple):
    """The attempts that may follow the first."""

    precise: Attempt
    careful: Attempt
    least_dtype: np.dtype  # that holds the data, and so can prove something of it
    careful_passes: float  # what its curvature and its proof cost, once each

    def most_steps(self, attempt: Attempt) -> float:
        """A plan gives way to better curvature once it costs as much, or late to more proof."""
        if not attempt.descends:
            return 0
        if attempt.plan == self.careful.plan:
            return np.inf
        kind = attempt.plan.curvature
        unhurried = kind == self.careful.plan.curvature and not kind.complete
        repaid = min(max(CAREFUL_MEASUREMENTS * self.careful_passes, HASTY_ITER), UNHURRIED_ITER)
        return UNHURRIED_ITER if unhurried else repaid

    def next_attempt(
        self, last: Attempt, solution: Solution, dropped: bool, spent: bool
    ) -> Attempt | None:
        """`dropped` is whether `last` led to finding redundant columns, and `spent` whether the
        user's limit on steps has been reached."""
        precise, careful, least_dtype, _ = self
        if solution.status == Status.INVALID_INPUT:  # it may only be too large for float32
            return None if last.dtype == precise.dtype else precise._replace(patient=False)
        stalled, unproved = solution.status == Status.STALLED, last.dtype < least_dtype
        if unproved and (spent or not solution.stopped_short):
            return precise._replace(descends=False)
        if solution.stopped_short and dropped:
            return last
        if not solution.stopped_short or spent or last == careful:
            return None
        if not last.descends:
            return precise
        if stalled and last.dtype != precise.dtype:
            return precise._replace(descends=False)
        return precise if stalled and not solution.proof.singular and last != precise else careful
