"""Which preconditioner to build, from how many rows and how often: a choice made from shapes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from jax_linclass.core.losses import n_logits
from jax_linclass.data.dataset import Dataset
from jax_linclass.data.sizes import SMALL_SIZES, round_up

MAX_MATRIX_ORDER = 4096
MOST_BUSY_COLUMNS = 64
MAX_MATRIX_ENTRIES = 2**25  # over all the classes' blocks


@jax.tree_util.register_static
@dataclass(frozen=True)
class Plan:
    """All that the compiled solver depends on, apart from array shapes.

    `kind` is how much of the Hessian is kept: "full", "blocks" (one matrix per class) or
    "diagonal" (one per class).
    """

    kind: str
    n_classes: int
    bias: bool = True
    has_l1: bool = False
    unpenalised: bool = False  # whether a column may have no penalty, so that there is no optimum
    polish: bool = False  # whether to go past the tolerance for as long as each step gains
    sample_rows: int | None = None  # per device or chunk; None is all of them
    n_groups: int = 0  # blocks added for groups of classes that move together
    n_rotated: int = 0  # columns whose diagonal is taken in a basis that all classes share
    rebuild_cost: int = 1  # in passes over the data
    lanes: bool = False  # whether many weightings of the same rows are solved side by side


class _Option(NamedTuple):
    plan: Plan
    nanoseconds: float


def choose_plan(
    data: Dataset, dtype: np.dtype, bias: bool, has_l1: bool, unpenalised: bool
) -> Plan:
    """The plan that should arrive first. Times are rough, for a small CPU; only ratios matter."""
    k, order = n_logits(data.n_classes), data.n_features + 1
    n, size = data.layout.n_blocks * data.layout.block_rows, dtype.itemsize / 4
    if data.entries_per_row is None:
        entry_time = n * order * size * (0.2 + 0.015 * k)
    else:  # a power of two, so that similar data gets the same plan
        entry_time = 2 ** round(np.log2(n * data.entries_per_row + 1)) * (2 + 0.7 * k)
    one_pass = entry_time + n * (15 + 3 * k) + 30 * k * order + 5e4
    polish = dtype == np.float64 and (data.traced or data.n_rows <= SMALL_SIZES[-1])
    base = Plan("diagonal", data.n_classes, bias, has_l1, unpenalised, bool(polish), rebuild_cost=6)

    def matrices(kind: str, count: int, order_each: int, n_groups: int = 0) -> _Option:
        n_grams = count if kind == "blocks" else k * (k + 1) // 2
        row_time = n_grams * order * size * (order / 150 + (0.1 if order <= n_grams else 1))
        least = 3 * order_each + 500
        rows = round_up(int(np.clip(0.7 * one_pass / row_time, least, 30 * least)))
        sample: int | None = rows
        time = rows * (row_time + count * 150) + one_pass * (1 + bool(n_groups)) + count * n * 5
        whole = n * row_time + one_pass * (0.7 + bool(n_groups))
        if whole < 1.1 * time + 2e5 * (n <= SMALL_SIZES[-1]):  # it also compiles sooner
            sample, time = None, whole
        time += count * (order_each**3 * size / 80 + 2e4)
        if data.entries_per_row is not None:
            time += count * n * data.entries_per_row * 5
        cost = int(np.ceil(time / one_pass)) + (sample is not None)
        plan = replace(base, kind=kind, sample_rows=sample, n_groups=n_groups, rebuild_cost=cost)
        fits = order_each <= MAX_MATRIX_ORDER and count * order_each**2 <= MAX_MATRIX_ENTRIES
        return _Option(plan, time if fits else np.inf)

    best = matrices("full", 1, k * order)
    if k > 1:
        blocks = matrices("blocks", k + _n_groups(base), order, _n_groups(base))
        if best.nanoseconds > blocks.nanoseconds + 3 * one_pass + (3e6 if polish else 0):
            best = blocks
    if best.nanoseconds <= 60 * one_pass + 2e7:
        return best.plan
    if has_l1:  # exact zeros need the columns' own axes
        return base
    basis_time = order**2 * size * (n / 150 + order / 8)
    if data.entries_per_row is None and order <= MAX_MATRIX_ORDER and basis_time <= 10 * one_pass:
        return replace(base, n_rotated=order - 1, rebuild_cost=int(3 + basis_time / one_pass))
    # Room for all the columns that are dense, in a few times the memory that x takes.
    room = 2 ** round(np.log2(6 * (data.entries_per_row or order) + 1))
    return replace(base, n_rotated=min(room, MOST_BUSY_COLUMNS, order - 1), rebuild_cost=10)


def careful_plan(plan: Plan, n_features: int) -> Plan:
    """The most exact curvature that memory allows, for a problem on which `plan` was slow."""
    k, order, n_groups = n_logits(plan.n_classes), n_features + 1, _n_groups(plan)
    exact = replace(plan, sample_rows=None, n_rotated=0, rebuild_cost=min(plan.rebuild_cost, 4))
    if k * order <= MAX_MATRIX_ORDER:
        return replace(exact, kind="full", n_groups=0)
    if k > 1 and order <= MAX_MATRIX_ORDER and (k + n_groups) * order**2 <= 2 * MAX_MATRIX_ENTRIES:
        return replace(exact, kind="blocks", n_groups=n_groups, rebuild_cost=10)
    return plan


def _n_groups(plan: Plan) -> int:
    return 0 if plan.has_l1 else min(3, (plan.n_classes + 1) // 3)
