"""When to build which preconditioner.

Nothing tells beforehand how hard a problem is. So a preconditioner is built, or built again, once
the work so far has cost about what it would, which is the ski-rental rule. A small problem can
afford the whole Hessian at all but its last few steps, and so gets Newton's method.
"""

from typing import NamedTuple

from jax_linclass.solver.gap import Model
from jax_linclass.solver.objective import Point
from jax_linclass.solver.preconditioners.offers import Offer, Preconditioner

# What a stronger one may cost, in passes. Even an easy fit takes some tens on a weak one, but the
# curvature at the start says little of that at the optimum.
FIRST_CREDIT, CREDIT = 9, 25
FIRST_GROWTH, GROWTH = 2, 1.5  # of each, for every pass that has been spent
# The wait until the same is built again, in its price: for the whole Hessian, and for the others.
HESSIAN_WAIT, WAIT = 0.75, 1
# The curvature has changed with the objective. Above or below these gains, the wait changes.
LARGE_GAIN, SHORTER = 0.15, 0.5
SMALL_GAIN, LONGER = 3e-3, 3
STEPS_TO_REPAY_A_PASS = 0.75  # that must be left to go, for each pass of a price
FEWEST_STEPS = 3  # that a fit takes with any preconditioner


class Purchase(NamedTuple):
    preconditioner: Preconditioner
    rank: int  # among the offers
    spent: float  # by then
    point: Point | None  # where; None if the curvature was softened, or is another problem's


def worth_buying(
    offers: list[Offer],
    bought: Purchase | None,
    spent: float,
    steps_to_go: float,
    point: Point,
    careful: bool,
) -> int | None:
    """The strongest offer that has been paid for, unless the fit would end sooner without it."""
    strongest = len(offers) - 1
    if careful and (bought is None or offers[strongest].price < CREDIT):
        return strongest
    credit = min(FIRST_CREDIT + FIRST_GROWTH * spent, CREDIT + GROWTH * spent)
    for rank in range(strongest, 0 if bought is None else bought.rank, -1):
        if offers[rank].price <= min(credit, steps_to_go / STEPS_TO_REPAY_A_PASS):
            return rank
    if bought is None:
        return 0

    price = offers[bought.rank].price
    wait = price * (HESSIAN_WAIT if isinstance(bought.preconditioner, Model) else WAIT)
    was_exact = isinstance(bought.preconditioner, Model) and bought.preconditioner.draw is None
    gain = LARGE_GAIN if bought.point is None else bought.point.objective / point.objective - 1
    if gain >= LARGE_GAIN:
        wait *= SHORTER
    elif gain < SMALL_GAIN and not was_exact:  # then it is not age that holds it back
        wait = max(LONGER * wait, 2)
    repays = steps_to_go > STEPS_TO_REPAY_A_PASS * price + FEWEST_STEPS
    return bought.rank if repays and spent - bought.spent >= wait else None
