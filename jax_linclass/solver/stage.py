"""One run of the eager loop: the rows in some precision, the problem on them, and its limits."""

from typing import NamedTuple

from jax_linclass.rows.block import Rows
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.objective import Problem


class Stage(NamedTuple):
    rows: Rows
    problem: Problem
    costs: Costs
    tol: float
    max_iter: int
    penalised: bool  # whether every column is, so that there surely is an optimum
    polishes: bool  # whether to go past `tol` for as long as each step gains digits
    measures_rounding: bool  # or assumes the worst of it, in the proof
    # Rows that are narrower than the data can prove nothing, and can see no decrement below this
    # share of the objective.
    rough_floor: float | None
    careful: bool = False  # whether this is the last resort, in which no cost is spared
