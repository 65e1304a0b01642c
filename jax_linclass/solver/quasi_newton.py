"""The step where there is no L1 penalty: L-BFGS, on a preconditioner that is bought as it pays."""

import math
from typing import NamedTuple

from jax_linclass.runtime.arrays import dot
from jax_linclass.solver import lbfgs
from jax_linclass.solver.gap import Model
from jax_linclass.solver.line_search import FAR_OBJECTIVE, MISJUDGED_LENGTH, Found
from jax_linclass.solver.objective import Point, Theta, probabilities_at, softened_at
from jax_linclass.solver.preconditioners.buying import Purchase, worth_buying
from jax_linclass.solver.preconditioners.offers import Offer
from jax_linclass.solver.sampling import sample
from jax_linclass.solver.stage import Stage

N_DECREMENTS = 5  # that give the rate of convergence
STALE_GAIN = 0.05  # of the objective: past this, a Hessian is too old for the proof
MOST_POOR_HESSIANS = 8  # until a wider precision or more care takes over


class QuasiNewton(NamedTuple):
    offers: list[Offer]
    spent: float = 0  # on passes and preconditioners, in passes
    bought: Purchase | None = None
    pairs: tuple[lbfgs.Pair, ...] = ()
    last: tuple[Point, Theta] | None = None  # and the preconditioner times its gradient
    decrements: tuple[float, ...] = ()  # of the last few steps
    misled: bool = False  # whether fresh curvature gave a step that was far too long
    n_poor: int = 0  # Hessians that lost a direction in rounding, or whose step was cut very short

    def propose(self, stage: Stage, point: Point, goal: float) -> tuple["QuasiNewton", Theta]:
        """`goal` is the decrement at which the fit may end."""
        to_go = _steps_to_go(self.decrements, goal)
        rank = worth_buying(self.offers, self.bought, self.spent, to_go, point, stage.careful)
        method = self if rank is None else self._buy(rank, stage, point)
        solved, pairs = method._solve(stage, point.gradient), method.pairs
        if method.last is not None:
            last, last_solved = method.last
            changes = point.gradient - last.gradient, solved - last_solved
            pairs = lbfgs.remember(pairs, point.theta - last.theta, *changes)
        step = lbfgs.quasi_newton_step(pairs, point.gradient, solved)
        decrements = (*self.decrements, abs(float(dot(point.gradient, step))) / 2)[-N_DECREMENTS:]
        here = point._replace(known=None), solved
        return method._replace(pairs=pairs, last=here, decrements=decrements), step

    def extends(self, stage: Stage) -> bool:
        """Newton's steps fall short where classes are nearly separated. L-BFGS's do not."""
        return not (self.pairs or stage.careful)

    def after(self, stage: Stage, start: Point, found: Found) -> tuple["QuasiNewton", bool]:
        """With what the line search taught, and whether there is no use in going on."""
        assert self.bought is not None
        bought, spent = self.bought, self.spent + found.n_passes
        if self.n_poor > MOST_POOR_HESSIANS and not stage.careful:
            return self, True
        if found.length >= MISJUDGED_LENGTH:
            return self._replace(spent=spent), False
        # Blame the pairs first, then the preconditioner's age, and then the curvature itself.
        fresh = bought.spent == self.spent and not self.pairs
        if fresh and found.point is None and bought.point is None:
            return self, True
        misled = fresh and bool(found.point is None or self.decrements[-1] > start.objective)
        # The pairs are dropped. If there were none, the preconditioner is marked as overdue.
        bought = bought if self.pairs else bought._replace(spent=-math.inf)
        n_poor = self.n_poor + isinstance(bought.preconditioner, Model)
        return QuasiNewton(self.offers, spent, bought, misled=misled, n_poor=n_poor), False

    def model(self, stage: Stage, point: Point) -> Model | None:
        """The preconditioner, if the proof can use it."""
        assert self.bought is not None
        model, _, _, origin = self.bought
        if not isinstance(model, Model) or origin is None:
            return None
        if origin.objective > (1 + STALE_GAIN) * point.objective:
            return None
        if origin.theta is point.theta and model.draw is None:
            return model._replace(at=None)
        same_precision = origin.theta.dtype == point.theta.dtype
        if model.rows is stage.rows or (same_precision and stage.rows.host):
            return model
        # It was built in a lower precision. The proof allows for that, given the true rows.
        origin = Point(origin.theta.astype(point.theta.dtype), origin.objective, origin.gradient)
        return model._replace(rows=sample(stage.rows, model.draw, 1), at=probabilities_at(origin))

    def in_another_precision(self) -> "QuasiNewton":
        assert self.bought is not None
        bought = self.bought._replace(spent=self.spent)
        return QuasiNewton(self.offers, self.spent, bought, self.pairs, None, self.decrements)

    def for_another_problem(self, same_rows: bool) -> "QuasiNewton":
        """Such as the next on a path. It gets this preconditioner, which is due for renewal."""
        assert self.bought is not None
        return QuasiNewton(self.offers, self.spent, self.bought._replace(point=None))

    def _buy(self, rank: int, stage: Stage, point: Point) -> "QuasiNewton":
        softened = self.misled or (self.bought is None and point.objective > FAR_OBJECTIVE)
        at = softened_at(point.theta) if softened else probabilities_at(point)
        price, build = self.offers[rank]
        built, spent = build(stage.rows, stage.problem, at), self.spent + price
        bought = Purchase(built, rank, spent, None if softened else point._replace(known=None))
        if isinstance(built, Model):  # old steps know less than a new Hessian
            n_poor = self.n_poor + bool(built.factor.lost > 0.5)
            return QuasiNewton(self.offers, spent, bought, n_poor=n_poor)
        method, pairs = QuasiNewton(self.offers, spent, bought), ()
        for step, change, *_ in self.pairs:
            solved = method._solve(stage, change.reshape(point.theta.shape))
            pairs = lbfgs.remember(pairs, step, change, solved)
        last = self.last and (self.last[0], method._solve(stage, self.last[0].gradient))
        return method._replace(pairs=pairs, last=last)

    def _solve(self, stage: Stage, v: Theta) -> Theta:
        assert self.bought is not None
        problem, solved = stage.problem, self.bought.preconditioner.solve(v)
        solved = solved if problem.holds_some is None else solved * problem.free
        return problem.centred(solved).astype(v.dtype, copy=False)


def _steps_to_go(decrements: tuple[float, ...], goal: float) -> float:
    """After the next, at the rate of the last few."""
    if len(decrements) < 2 or goal <= 0:
        return math.inf
    first, last = decrements[0], decrements[-1]
    if not last > goal:
        return 0
    if not last < first:
        return math.inf
    return math.log(last / goal) / math.log(first / last) * (len(decrements) - 1) - 1
