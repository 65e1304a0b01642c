"""What a solve is to do, and what it asks of a kind of curvature. `planning.py` chooses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

import jax

from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Rows
from jax_linclass.solver.costs import Costs

if TYPE_CHECKING:
    from jax_linclass.solver.problem import Logits, Problem, Scale, Theta


class Inverse(Protocol):
    """A symmetric stand-in for the inverse of the penalised Hessian, over what is free."""

    def solve(self, v: Theta) -> Theta: ...

    def size(self, v: Theta) -> Scalar:
        """v . solve(v), at half the cost."""


class Measured(Protocol):
    """The loss's curvature at one point."""

    @property
    def scale(self) -> Scale: ...

    def inverse(self, problem: Problem) -> Inverse: ...

    def trusted(self, problem: Problem, gradient: Theta) -> Measured:
        """With curvature added wherever an L1 step would otherwise go too far."""

    def l1_step(
        self, problem: Problem, theta: Theta, slope: Theta, l1: Scale
    ) -> tuple[Theta, Theta]:
        """The least step of the quadratic model plus L1, and the pull on the other weights of
        those that it sets to zero."""


class Curvature(Protocol):
    """How much of the Hessian to keep."""

    complete: ClassVar[bool]  # whether that is all of it, so that steps are Newton's

    @property
    def sample_rows(self) -> int | None:
        """The rows to measure it on, per device or chunk. None is all of them."""

    def measure(self, rows: Rows, problem: Problem, logits: Logits) -> Measured: ...

    def seconds(self, costs: Costs) -> float:
        """To measure and invert it. Infinite if it would not fit in memory."""

    def lane_entries(self, costs: Costs, block_rows: int) -> int:
        """The memory that it takes in each lane of a vmap."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Plan:
    """All that the compiled solver depends on, apart from array shapes."""

    curvature: Curvature
    n_classes: int
    bias: bool = True
    has_l1: bool = False
    unpenalised: int = 0  # the columns to search for redundancy, if any may have no penalty
    polish: bool = False  # whether to go past the tolerance for as long as each step gains
    measure_passes: int = 1  # what measuring the curvature costs
    lanes: bool = False  # whether many weightings of the same rows are solved side by side
    apart: tuple[str, ...] = ()  # the stages that NumPy's lanes take in turn, to pick rows of x
    rough: bool = False  # whether tensor cores take the curvature and all but the last passes
    batch: int = 1  # the classes whose matrices are measured or factorised side by side
    exact_columns: int = 1  # those in which the proof takes a Newton step, the bias among them
    proof_rows: int | None = None  # the rows that the step rests on, per device; None is all
    whiten: bool = False  # whether to measure its Hessian twice, the second time in a good basis
    data_eps: float = 0.0  # of the type in which x came
