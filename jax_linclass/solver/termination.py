"""The eager loop's termination test: when to try the proof, and what to do if it fails."""

import math
from typing import NamedTuple

from jax_linclass.runtime.arrays import eps_of
from jax_linclass.solver.gap import MOST_LOST, NO_PROOF, Model, Proof, is_creeping, prove
from jax_linclass.solver.objective import Point
from jax_linclass.solver.proof_model import choose_parameters, fresh_model
from jax_linclass.solver.rounding import with_rounding
from jax_linclass.solver.stage import Stage

MARGIN = 0.8  # of `tol`, which leaves room to round the parameters to float32
HEADROOM = 16  # the first try is when the decrement is this far within `tol`
UNPENALISED_HEADROOM = 1000  # separated rows must get near enough to certainty to stand out
LIKELIHOOD_PER_PARAMETER = 10  # times `tol`, so that a column which few rows use is finished too
POLISHED = 1e-16  # a decrement that leaves the parameters right to seven or eight digits
LEAST_CUT, MOST_CUT, BLIND_CUT = 0.3, 1e-6, 0.01  # of the decrement, until the next try
LONG_WAIT, SHORT_WAIT = 64, 8  # or steps, while the descent is slow or has settled
PROGRESS, PROGRESS_ROUNDINGS = 0.7, 64  # of the least gap so far, or in the objective
MOST_STALLS = 3
# Long sums in float32 can hide decrements below this share of the objective, which then stall.
HIGHEST_ROUGH_FLOOR, MOST_IDLE = 1e-7, 2
PROOF_PASSES, LASSO_PROOF_PASSES = 2, 20  # that the first try's own Hessian may cost


class Test(NamedTuple):
    """What the steps and the tries so far have shown."""

    deadline: int  # the step at which to try, whatever the decrement
    decrement: float = math.inf
    least_decrement: float = math.inf
    n_idle: int = 0  # steps since that
    proof: Proof = NO_PROOF
    passed: bool = False
    hopeless: bool = False
    retry_threshold: float = math.inf  # the decrement at which to try again
    first_try: int | None = None  # the step at which the decrement first called for one
    least_gap: float = math.inf
    least_objective: float = math.inf
    n_stalls: int = 0  # tries in a row that showed no progress

    def after(self, decrement: float) -> "Test":
        n_idle = 0 if decrement < self.least_decrement else self.n_idle + 1
        least = min(decrement, self.least_decrement)
        return Test(self.deadline, decrement, least, n_idle, *self[4:])


def first_test(n_iter: int) -> Test:
    return Test(deadline=n_iter + LONG_WAIT)


def proof_threshold(stage: Stage, test: Test, point: Point) -> float:
    """The decrement at which the proof is worth a try. Failed tries lower it, unless the objective
    has clearly fallen since."""
    objective = float(point.objective)
    first = _first_threshold(stage, objective)
    clearly = 1 + 10 * max(stage.tol, 4 * eps_of(point.theta))
    return first if objective * clearly < test.least_objective else min(first, test.retry_threshold)


def goal(stage: Stage, threshold: float) -> float:
    """The decrement that the steps aim for, which is lower still if they are cheap."""
    return min(threshold, POLISHED) if stage.polishes else threshold


def is_due(stage: Stage, test: Test, threshold: float, n_iter: int) -> bool:
    enough = threshold if test.n_idle else goal(stage, threshold)
    return test.decrement < enough or n_iter >= test.deadline


def is_at_floor(stage: Stage, test: Test, point: Point) -> bool:
    """Whether rough rows have given all that they can."""
    if stage.rough_floor is None:
        return False
    floor = max(stage.rough_floor, HIGHEST_ROUGH_FLOOR * (test.n_idle >= MOST_IDLE))
    return bool(test.decrement < floor * point.objective)


def run(
    stage: Stage, last: Test, point: Point, at_hand: Model | None, n_iter: int, final: bool
) -> Test:
    """`at_hand` is the solver's own Hessian, and `final` is whether no step will follow."""
    objective, eps, decrement = float(point.objective), eps_of(point.theta), last.decrement
    target, settled = MARGIN * stage.tol * objective, decrement < _first_threshold(stage, objective)
    last = last._replace(first_try=n_iter) if settled and last.first_try is None else last
    proof, gap = _try_proof(stage, last, point, at_hand, target, n_iter, final)
    proof = proof._replace(gap=with_rounding(proof.gap, proof.sensitivity, 2.0**-52))
    # A rough stage passes on a guess, and `solve` then goes on in a wider precision.
    passed = proof.gap <= target if stage.rough_floor is None else settled and gap < target / 2

    progress = gap < PROGRESS * last.least_gap or decrement < last.retry_threshold
    progress = progress or objective * (1 + PROGRESS_ROUNDINGS * eps) < last.least_objective
    n_stalls = 0 if progress or is_creeping(proof, n_iter, eps) else last.n_stalls + 1
    # More steps of the same kind would not mend separation, or a proof that rounding bars.
    at_edge = proof.outside and (not stage.penalised or (settled and last.proof.outside))
    needs_care = proof.singular or at_edge or (settled and proof.floor > target / 2)

    # Under L1, the bound falls only as the root of the decrement.
    power = 1 if stage.problem.l1 is None else 2
    cut = min(target / gap / 2, 1) ** power if 0 < gap < math.inf else BLIND_CUT
    cut = min(max(cut, MOST_CUT), LEAST_CUT)
    return last._replace(
        deadline=n_iter + (SHORT_WAIT + n_iter // 4 if settled else LONG_WAIT),
        proof=proof,
        passed=bool(passed),
        hopeless=bool(n_stalls >= MOST_STALLS or (needs_care and not stage.careful)),
        retry_threshold=min(decrement * cut or math.inf, proof_threshold(stage, last, point)),
        least_gap=min(gap, last.least_gap),
        least_objective=min(objective, last.least_objective),
        n_stalls=n_stalls,
    )


def _first_threshold(stage: Stage, objective: float) -> float:
    n_rows = float(stage.problem.n_rows)
    per_parameter = stage.problem.free.size / n_rows
    if stage.penalised:
        first = min(objective / HEADROOM, LIKELIHOOD_PER_PARAMETER * per_parameter)
    else:
        first = min(per_parameter / UNPENALISED_HEADROOM, objective + 1e-3 / n_rows)
    return max(stage.tol * first, eps_of(stage.problem.l2) * min(per_parameter, 0.05) / HEADROOM)


def _try_proof(
    stage: Stage,
    last: Test,
    point: Point,
    at_hand: Model | None,
    target: float,
    n_iter: int,
    final: bool,
) -> tuple[Proof, float]:
    """The proof and its gap. Where it is not worth making, no proof and a guess at its gap."""
    problem, rough, proof = stage.problem, stage.rough_floor is not None, NO_PROOF
    if at_hand is not None and at_hand.factor.lost < MOST_LOST:
        if rough:
            return NO_PROOF, last.decrement
        proof = _prove(stage, point, at_hand)
        if proof.gap < 10 * target:
            return proof, float(proof.gap)

    # A Hessian of its own may cost the proof as much as waiting for it has.
    budget: float = PROOF_PASSES if problem.l1 is None else LASSO_PROOF_PASSES
    budget += 0 if last.first_try is None else n_iter - last.first_try
    budget = math.inf if stage.careful and (final or last.n_stalls) else budget
    moving, guess = choose_parameters(stage, point, budget, target)
    if rough or not (guess < 2 * target or final or n_iter >= last.deadline):
        return proof, guess
    all_rows = stage.careful or bool(last.proof.outside | proof.outside)
    proof = _prove(stage, point, fresh_model(stage, point, moving, all_rows))
    return proof, float(proof.gap)


def _prove(stage: Stage, point: Point, model: Model) -> Proof:
    """Among dependent columns, the worst that rounding could do is too much, so it is measured."""
    proof, _ = prove(stage.rows, stage.problem, point, model, stage.measures_rounding)
    if proof.singular and not stage.measures_rounding and model.factor.lost < MOST_LOST:
        proof, _ = prove(stage.rows, stage.problem, point, model, measures=True)
    return proof
