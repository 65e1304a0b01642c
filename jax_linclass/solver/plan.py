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
    "diagonal" (one per class). "exact" is all of it, as the proof measures it.
    """

    kind: str
    n_classes: int
    bias: bool = True
    has_l1: bool = False
    unpenalised: int = 0  # the columns to search for redundancy, if any may have no penalty
    polish: bool = False  # whether to go past the tolerance for as long as each step gains
    sample_rows: int | None = None  # per device or chunk; None is all of them
    n_groups: int = 0  # blocks added for groups of classes that move together
    n_rotated: int = 0  # columns whose diagonal is taken in a basis that all classes share
    rebuild_cost: int = 1  # in passes over the data
    lanes: bool = False  # whether many weightings of the same rows are solved side by side
    exact_columns: int = 1  # those in which the proof takes a Newton step, the bias among them
    proof_rows: int | None = None  # the rows that the step rests on, per device; None is all
    whiten: bool = False  # whether to measure its Hessian twice, the second time in a good basis
    data_eps: float = 0.0  # of the type in which x came


class _Option(NamedTuple):
    plan: Plan
    nanoseconds: float


def choose_plan(
    data: Dataset, dtype: np.dtype, bias: bool, has_l1: bool, n_unpenalised: int | None
) -> Plan:
    """The plan that should arrive first. Times are rough, for a small CPU; only ratios matter.

    `n_unpenalised` is None if the penalties are traced.
    """
    k, order = n_logits(data.n_classes), data.n_features + 1
    n, size = data.layout.n_blocks * data.layout.block_rows, dtype.itemsize / 4
    if data.entries_per_row is None:
        entry_time = n * order * size * (0.2 + 0.015 * k)
    else:  # a power of two, so that similar data gets the same plan
        entry_time = 2 ** round(np.log2(n * data.entries_per_row + 1)) * (2 + 0.7 * k)
    one_pass = entry_time + n * (15 + 3 * k) + 30 * k * order + 5e4
    polish = dtype == np.float64 and (data.traced or data.n_rows <= SMALL_SIZES[-1])
    searched = (
        order if order <= MAX_MATRIX_ORDER else min((n_unpenalised or 64) + 1, MAX_MATRIX_ORDER)
    )
    base = Plan(
        "diagonal",
        data.n_classes,
        bias,
        has_l1,
        unpenalised=0 if n_unpenalised == 0 else searched,
        polish=bool(polish),
        rebuild_cost=6,
        whiten=data.traced,
        data_eps=float(max(np.finfo(data.dtype).eps, np.finfo(dtype).eps)),
    )

    def with_proof(plan: Plan) -> Plan:
        """As many columns as a few passes pay for, and all that have no penalty."""
        thin = plan.sample_rows is not None and not (data.traced and n_unpenalised)

        def n_rows(m: int) -> int:
            rows = round_up(max(3 * k * m + 500, n // 32))
            return rows if thin and rows < n // 2 else n

        def time(m: int) -> float:
            products = (k > 1) * k * k + k * (3 if plan.whiten else 1)
            return n_rows(m) * m * size * (products * m / 150 + k) + (k * m) ** 3 * size / 80

        most, needed = min(order, MAX_MATRIX_ORDER // k), (n_unpenalised or 0) + 1
        budget = 20 * one_pass + 5e6 if data.traced else 2 * one_pass + 5e4
        if most == order and (
            (polish and plan.kind == "full") or time(order) <= budget * (1 + 10 * has_l1)
        ):
            m = order
        else:
            counts = [m for m in (2, 3, 5, 9, 17, 33, 65, 129, 257) if m <= most]
            m = max([m for m in counts if time(m) <= budget / 4], default=min(most, 1))
            m = m if data.entries_per_row is None or data.traced else min(m, 1)
            m = max(m, needed) if needed <= most else m
        return replace(plan, exact_columns=m, proof_rows=n_rows(m) if n_rows(m) < n else None)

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
        return with_proof(best.plan)
    if has_l1:  # exact zeros need the columns' own axes
        return with_proof(base)
    basis_time = order**2 * size * (n / 150 + order / 8)
    if data.entries_per_row is None and order <= MAX_MATRIX_ORDER and basis_time <= 10 * one_pass:
        cost = int(3 + basis_time / one_pass)
        return with_proof(replace(base, n_rotated=order - 1, rebuild_cost=cost))
    # Room for all the columns that are dense, in a few times the memory that x takes.
    room = 2 ** round(np.log2(6 * (data.entries_per_row or order) + 1))
    n_rotated = min(room, MOST_BUSY_COLUMNS, order - 1)
    return with_proof(replace(base, n_rotated=n_rotated, rebuild_cost=10))


def careful_plan(plan: Plan, n_features: int, block_rows: int) -> Plan:
    """The most exact curvature that memory allows, for a problem on which `plan` was slow."""
    k, order, n_groups = n_logits(plan.n_classes), n_features + 1, _n_groups(plan)
    most = order if k * order <= MAX_MATRIX_ORDER else min(order, MAX_MATRIX_ORDER // 4 // k)
    plan = replace(plan, exact_columns=max(most, plan.exact_columns), proof_rows=None, whiten=True)
    exact = replace(plan, sample_rows=None, n_rotated=0, rebuild_cost=min(plan.rebuild_cost, 4))
    if k * order <= MAX_MATRIX_ORDER:
        return replace(exact, kind="full" if plan.has_l1 else "exact", n_groups=0)
    if k > 1 and order <= MAX_MATRIX_ORDER and (k + n_groups) * order**2 <= 2 * MAX_MATRIX_ENTRIES:
        return replace(exact, kind="blocks", n_groups=n_groups, rebuild_cost=10)
    room = min(n_features, 4 * MOST_BUSY_COLUMNS, 2 * MAX_MATRIX_ENTRIES // block_rows)
    return replace(plan, n_rotated=max(plan.n_rotated, room)) if plan.n_rotated else plan


def _n_groups(plan: Plan) -> int:
    return 0 if plan.has_l1 else min(3, (plan.n_classes + 1) // 3)
