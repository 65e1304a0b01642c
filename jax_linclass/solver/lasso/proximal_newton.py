"""The eager loop's method under L1: what each step is solved with, and what is kept for the next.

As without L1, better curvature is built once the steps so far have cost about what it would.
"""

import math
from typing import NamedTuple

import numpy as np

from jax_linclass.solver import hessian
from jax_linclass.solver.gap import Model
from jax_linclass.solver.lasso import direct, iterative, working_set
from jax_linclass.solver.lasso.orthant import Minimised
from jax_linclass.solver.lasso.working_set import Subproblem
from jax_linclass.solver.line_search import FAR_OBJECTIVE, Found
from jax_linclass.solver.objective import (
    Mask,
    PerColumn,
    Point,
    Theta,
    probabilities_at,
    softened_at,
)
from jax_linclass.solver.preconditioners.diagonal import mean_squares
from jax_linclass.solver.stage import Stage

# The working set's Hessian may cost these products, and this share of all that have been made.
DIRECT_PRODUCTS, SPENT_SHARE = 30, 0.25
SPARSE_PRODUCT_PASSES = 0.25  # as a sparse product skips most entries
CAREFUL_PASSES = 300
SAMPLE_PASSES = 3  # that the first sample for it may cost
SLOW = 0.3  # a decrement that falls no faster, with little damping, shows too thin a sample
LITTLE_DAMPING, SHARP_DAMPING, WARM_DAMPING = 1e-3, 1e-4, 1e-6
# It is built again once the steps have cost this share of its price, or have gained this share of
# the objective. The last few steps hardly change the curvature, and so wait longer.
WAIT, STALE_GAIN, SETTLED_GAIN, SETTLED_STEPS = 0.5, 0.03, 1e-6, 3
# It also holds the zeros whose slope is past this share of l1, which the strong rules of Tibshirani
# and others (2012) expect to enter soon, unless that would make it much larger.
STRONG_SHARE, MOST_GROWTH, FREE_GROWTH = 0.8, 1.25, 50
MANY_PRODUCTS, BLOCKS_PASSES = 50, 10  # in a step, which call for blocks; and what those may cost


class ProximalNewton(NamedTuple):
    damping: float = working_set.FIRST_DAMPING
    sample_passes: float = SAMPLE_PASSES
    squares: PerColumn | None = None
    last: Minimised | None = None
    misled: bool = False  # whether the last step gave no descent
    kept: direct.KeptHessian | None = None
    wait: float = 0  # steps until that is due to be built again
    gain: float = 0  # in the objective since it was built, as a share
    proves: bool = False  # whether it is these rows' true Hessian somewhere, as a proof needs
    n_products: int = 0  # in all the iterative steps
    wants_blocks: bool = False

    def propose(self, stage: Stage, point: Point, goal: float) -> tuple["ProximalNewton", Theta]:
        rows, problem = stage.rows, stage.problem
        squares = mean_squares(rows.host or rows, problem) if self.squares is None else self.squares
        squares = squares.astype(point.theta.dtype, copy=False)
        softened = self.misled or (self.last is None and point.objective > FAR_OBJECTIVE)
        at = softened_at(point.theta) if softened else probabilities_at(point)
        working = working_set.choose_working_set(problem, point, squares)
        subproblem = Subproblem(rows, problem, at, working, squares, self.damping)

        method = self
        if stage.careful or softened or not self._can_keep(working.used, point):
            method = self._with_new_hessian(stage, subproblem, point, softened)
        if method.kept is None:
            # Unless the probabilities are known, they need all the columns.
            narrows = point.known is not None and not softened
            found = self._iterative_step(stage, subproblem, point, narrows)
        else:
            found = direct.direct_step(subproblem, method.kept)
            if stage.careful and found.solved and self.damping < SHARP_DAMPING:
                found = direct.sharpened(subproblem, method.kept.selection, found)

        slow = self.last and found.value < SLOW * self.last.value and self.damping < LITTLE_DAMPING
        method = method._replace(
            sample_passes=self.sample_passes * (2 if slow else 1),
            squares=squares,
            last=found,
            n_products=self.n_products + int(found.n_products),
            wants_blocks=self.wants_blocks or found.n_products > MANY_PRODUCTS,
        )
        return method, working_set.recentred(problem, point.theta, found.step)

    def extends(self, stage: Stage) -> bool:
        """Newton's steps fall short where classes are nearly separated."""
        return self.kept is not None and not stage.careful

    def after(self, stage: Stage, start: Point, found: Found) -> tuple["ProximalNewton", bool]:
        """With what the line search taught, and whether there is no use in going on."""
        assert self.last is not None
        whole, misled, kept, gain = found.length >= 1, found.point is None, self.kept, math.inf
        trusted = whole and self.last.solved
        if trusted and found.point is not None:
            gain = self.gain + float(1 - found.point.objective / start.objective)
            if kept is not None and gain < STALE_GAIN and self.wait > 1:
                kept = direct.corrected(kept, stage.problem, start, found.point)
        method = self._replace(
            damping=float(working_set.next_damping(self.damping, trusted)),
            sample_passes=self.sample_passes * (1 if whole else 2),
            misled=misled,
            kept=kept,
            wait=self.wait - 1,
            gain=gain,
        )
        return method, misled and self.misled

    def model(self, stage: Stage, point: Point) -> Model | None:
        """The kept Hessian, if the proof can use it."""
        if self.kept is None or not self.proves or stage.careful:
            return None
        return direct.proof_model(self.kept, stage.rows, stage.problem, point)

    def in_another_precision(self) -> "ProximalNewton":
        return self._replace(misled=False)

    def for_another_problem(self, same_rows: bool) -> "ProximalNewton":
        """Such as the next on a path, which gets this Hessian."""
        return self._replace(
            damping=WARM_DAMPING,
            sample_passes=SAMPLE_PASSES,
            last=None,
            misled=False,
            proves=self.proves and same_rows,
            n_products=self.n_products // 2,
        )

    def _can_keep(self, used: Mask, point: Point) -> bool:
        settled = self.last is not None and -self.last.value < SETTLED_GAIN * point.objective
        due = self.gain >= STALE_GAIN or self.wait + SETTLED_STEPS * settled <= 0
        return self.kept is not None and not due and self.kept.covers(used)

    def _with_new_hessian(
        self, stage: Stage, subproblem: Subproblem, point: Point, softened: bool
    ) -> "ProximalNewton":
        """Or with none, if conjugate gradients would be quicker."""
        costs, used = stage.costs, subproblem.working.used
        selection = _selection(stage, used, point)
        order = selection.of(used).size
        budget = DIRECT_PRODUCTS + SPENT_SHARE * self.n_products
        budget *= SPARSE_PRODUCT_PASSES if costs.entries_per_row else 1
        budget = max(budget, CAREFUL_PASSES * stage.careful)

        samples = not (costs.entries_per_row or stage.careful)  # which would miss rare columns
        n_rows = costs.sample_rows(order, self.sample_passes) if samples else costs.n
        price, solving = costs.grams(n_rows, order), costs.factors(order)
        affordable = price + solving <= budget or (
            samples and costs.hessian(costs.sample_rows(order, 0), order) <= budget
        )
        if order > hessian.MAX_ORDER or not affordable:
            return self._replace(kept=None)
        return self._replace(
            kept=direct.build_hessian(subproblem, selection, n_rows),
            wait=WAIT * price / (1 + solving),
            gain=math.inf if softened else 0,
            proves=not softened,
        )

    def _iterative_step(
        self, stage: Stage, subproblem: Subproblem, point: Point, narrows: bool
    ) -> Minimised:
        tol = iterative.solve_tolerance(self.last.value if self.last else math.inf, point.objective)
        if not narrows:
            return iterative.iterative_step(subproblem, tol)
        blocks = self.wants_blocks and stage.costs.entries_per_row is not None
        if blocks:
            orders = subproblem.working.used.sum(axis=1).tolist()
            blocks = sum(map(stage.costs.factors, orders)) < BLOCKS_PASSES
        return iterative.narrow_step(subproblem, tol, blocks)


def _selection(stage: Stage, used: Mask, point: Point) -> hessian.Selection:
    """The working set, with as many more weights as cost little."""
    room = MOST_GROWTH * np.count_nonzero(used) + FREE_GROWTH
    if used.size <= room:
        return hessian.EVERYTHING
    assert stage.problem.l1 is not None
    strong = used | (abs(point.gradient) > STRONG_SHARE * stage.problem.l1)
    used = strong if np.count_nonzero(strong) <= room else used
    return hessian.select(used, by_class=True, padded=stage.rows.host is None)
