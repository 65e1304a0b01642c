"""The plan that should arrive first, and the most careful one, chosen from shapes and hardware."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from jax_linclass.runtime.profile import HOST
from jax_linclass.runtime.sizes import SMALL_SIZES, round_up
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.curvature import matrices
from jax_linclass.solver.curvature.active import ActiveBlocks
from jax_linclass.solver.curvature.diagonal import Diagonal
from jax_linclass.solver.curvature.exact import Exact, exact_seconds
from jax_linclass.solver.curvature.matrices import Full, PerClass, fewest_rows
from jax_linclass.solver.curvature.stiff import StiffRows
from jax_linclass.solver.gram import PIECE_ENTRIES
from jax_linclass.solver.plan import Curvature, Plan

# What curvature may cost: so many passes, and a time too short for anyone to notice.
CURVATURE_PASSES, CURVATURE_SECONDS = 60, 2e-2
FULL_PASSES_SAVED, FULL_POLISH_SECONDS = 3, 3e-3  # by the whole Hessian, against blocks per class
FEW_SHOT_ROWS, FEW_SHOT_SECONDS = 0.5, 5e-3  # of a class, for each column; and the least saving
MOST_BUSY_COLUMNS = 64
MOST_GROUPS = 3
FEWEST_SCREENED = 2000  # columns; with fewer, working sets save nothing
# And the proof. Without all its columns, L1 takes twice the steps, and a trace has no second try.
PROOF_PASSES, L1_PROOF_PASSES, TRACED_PROOF_PASSES, TRACED_PROOF_SECONDS = 2, 20, 20, 5e-3
FEWEST_LANE_STEPS, LANE_PROOF_PARAMETERS = 4, 9
LANE_WAIT = 2  # times what measuring costs, since a lane measures whether or not it is nearly done
PROOF_ROW_SHARE = 1 / 32
CAREFUL_MEASURE_PASSES, CAREFUL_BLOCKS_PASSES = 4, 10  # less than they cost, to measure often
CAREFUL_PROOF_PASSES, CAREFUL_PROOF_SECONDS = 50, 0.2


@lru_cache(256)
def choose_plan(
    costs: Costs,
    n_classes: int,
    bias: bool = True,
    has_l1: bool = False,
    n_unpenalised: int | None = 0,
    traced: bool = False,
    polishes: bool = True,
    data_eps: float = 0.0,
) -> Plan:
    """`n_unpenalised` is None if the penalties are traced."""
    polish = polishes and costs.words == 2 and (traced or costs.n <= SMALL_SIZES[-1])
    curvature = _choose_curvature(costs, _n_groups(n_classes, has_l1), has_l1, polish)
    if isinstance(curvature, Diagonal) and on_scipy(costs) and not (has_l1 or n_unpenalised):
        curvature = StiffRows(curvature.n_rotated)  # type: ignore[assignment]
    passes = max(round(curvature.seconds(costs) / costs.one_pass()), 1)
    searched, most = costs.order, matrices.MAX_ORDER
    if costs.order > most:
        searched = min((n_unpenalised or MOST_BUSY_COLUMNS) + 1, most)
    plan = Plan(
        curvature,
        n_classes,
        bias,
        has_l1,
        unpenalised=0 if n_unpenalised == 0 else searched,
        polish=polish,
        measure_passes=passes + (curvature.sample_rows is not None),
        rough=costs.rough and n_unpenalised == 0,
        batch=_batch(curvature, costs),
        whiten=traced,
        data_eps=data_eps,
    )
    return _with_proof(plan, costs, n_unpenalised or 0, traced)


def _batch(curvature: Curvature, costs: Costs) -> int:
    entries = 4 * costs.order * max(costs.order, curvature.sample_rows or 0)
    most = max(costs.profile.lane_entries // entries, 1)
    return 1 if costs.profile.cached else min(most, costs.k + MOST_GROUPS)


def _choose_curvature(costs: Costs, n_groups: int, has_l1: bool, polish: bool) -> Curvature:
    one_pass = costs.one_pass()
    if _is_wide_lasso(costs, has_l1):  # whose matrices would be solved anew at every step
        return Diagonal()
    best: Curvature = Full().sampled(costs, ample=costs.k == 1)
    if costs.k > 1:
        per_class = PerClass(n_groups=n_groups).sampled(costs)
        saved = FULL_PASSES_SAVED * one_pass + FULL_POLISH_SECONDS * polish
        best = per_class if best.seconds(costs) > per_class.seconds(costs) + saved else best
    budget = CURVATURE_PASSES * one_pass + CURVATURE_SECONDS
    if has_l1:  # exact zeros need the columns' own axes
        return best if best.seconds(costs) <= budget else Diagonal()
    rotated = Diagonal(costs.order - 1)
    rotates = costs.entries_per_row is None and costs.order <= matrices.MAX_ORDER
    if best.seconds(costs) <= budget:
        return rotated if rotates and _is_few_shot(costs, best, rotated) else best
    if rotates and rotated.seconds(costs) <= CURVATURE_PASSES * one_pass:
        return rotated
    # Room for all the columns that are dense, in a few times the memory that x takes.
    room = 2 ** round(np.log2(6 * (costs.entries_per_row or costs.order) + 1))
    return Diagonal(min(room, MOST_BUSY_COLUMNS, costs.order - 1))


def _is_few_shot(costs: Costs, per_class: Curvature, shared: Curvature) -> bool:
    """Whether each class has too few rows for a matrix of its own to pay."""
    few = costs.in_memory and costs.k > 1 and costs.n < FEW_SHOT_ROWS * costs.k * costs.order
    return few and 2 * shared.seconds(costs) + FEW_SHOT_SECONDS < per_class.seconds(costs)


def _with_proof(plan: Plan, costs: Costs, n_unpenalised: int, traced: bool) -> Plan:
    """All columns if the budget allows. Otherwise a few, and any that have no penalty."""
    thin = plan.curvature.sample_rows is not None and not (traced and n_unpenalised)

    def n_rows(m: int) -> int:
        rows = round_up(max(fewest_rows(costs.k * m), int(costs.n * PROOF_ROW_SHARE)))
        return rows if thin and rows < costs.n // 2 else costs.n

    def passes(m: int) -> float:
        free = TRACED_PROOF_SECONDS if traced else costs.profile.launch_s * 3
        return (exact_seconds(costs, m, n_rows(m), plan.whiten) - free) / costs.one_pass()

    most = min(costs.order, matrices.MAX_ORDER // costs.k)
    budget = TRACED_PROOF_PASSES if traced else PROOF_PASSES
    small = plan.polish and plan.curvature.complete
    if most == costs.order and (small or passes(most) <= budget + L1_PROOF_PASSES * plan.has_l1):
        m = most
    else:
        counts = [2**power + 1 for power in range(9)] * (costs.entries_per_row is None or traced)
        m = max([m for m in counts if m <= most and passes(m) <= budget / 2], default=min(most, 1))
        m = max(m, n_unpenalised + 1) if n_unpenalised < most else m
    return replace(plan, exact_columns=m, proof_rows=n_rows(m) if n_rows(m) < costs.n else None)


@lru_cache(256)
def careful_plan(plan: Plan, costs: Costs, block_rows: int) -> Plan:
    """The most exact curvature and proof that memory allows, for when `plan` has failed."""
    plan = replace(plan, rough=False)
    too_many = costs.k > 1 and costs.k * costs.order > matrices.MAX_ORDER
    if too_many and _is_wide_lasso(costs, plan.has_l1):
        passes = round(ActiveBlocks().seconds(costs) / costs.one_pass())
        return replace(plan, curvature=ActiveBlocks(), measure_passes=passes)
    whole = Full() if plan.has_l1 else Exact()
    if whole.seconds(costs) < np.inf:
        passes = min(plan.measure_passes, CAREFUL_MEASURE_PASSES)
        plan = replace(plan, curvature=whole, measure_passes=passes, exact_columns=costs.order)
        return replace(plan, proof_rows=None, whiten=True)
    m = max(min(costs.order, matrices.MAX_ORDER // 4 // costs.k), plan.exact_columns)
    # The proof makes its columns dense, which on long sparse data could cost thousands of passes.
    budget = CAREFUL_PROOF_PASSES * costs.one_pass() + CAREFUL_PROOF_SECONDS
    least = max(plan.exact_columns, 2 * (costs.entries_per_row or costs.order))
    while m // 2 >= least and exact_seconds(costs, m, costs.n, True) > budget:
        m //= 2
    plan = replace(plan, exact_columns=m, proof_rows=None, whiten=True)
    per_class = PerClass(n_groups=_n_groups(plan.n_classes, plan.has_l1))
    if costs.k > 1 and per_class.fits(costs, 2 * matrices.MAX_ENTRIES):
        return replace(plan, curvature=per_class, measure_passes=CAREFUL_BLOCKS_PASSES)
    room = min(costs.order - 1, 4 * MOST_BUSY_COLUMNS, 2 * matrices.MAX_ENTRIES // block_rows)
    if isinstance(plan.curvature, Diagonal) and 0 < plan.curvature.n_rotated < room:
        return replace(plan, curvature=replace(plan.curvature, n_rotated=room))
    return plan


def lanes_plan(plan: Plan, costs: Costs, block_rows: int) -> Plan:
    """Lanes share their passes but not their curvature, so they measure less often. Their proof
    takes few columns on all rows, whose products they can share."""
    if isinstance(plan.curvature, StiffRows):  # which differ from lane to lane
        plan = replace(plan, curvature=Diagonal(plan.curvature.n_rotated))
    if isinstance(plan.curvature, Full) and plan.curvature.sample_rows:  # but not an ample one
        plan = replace(plan, curvature=Full().sampled(costs._replace(lanes=1)))
    dense, (curvature, m) = costs.entries_per_row is None, (plan.curvature, plan.exact_columns)
    shared = dense and curvature == Full() and block_rows * costs.order**2 <= PIECE_ENTRIES
    own = round(LANE_WAIT * curvature.seconds(costs) / costs.one_pass())
    passes = plan.measure_passes if shared else own
    plan = replace(plan, polish=False, lanes=True, measure_passes=max(passes, FEWEST_LANE_STEPS))
    together = shared and m == costs.order and not plan.whiten
    if not (together or plan.has_l1 or plan.unpenalised or plan.whiten):
        narrow = dense and not isinstance(curvature, Diagonal)
        m = min(m, max(LANE_PROOF_PARAMETERS // costs.k, 1) if narrow else 1)
        plan, together = replace(plan, exact_columns=m, proof_rows=None), True
    apart = ("measure",) * (not shared) + ("prove",) * (not together)
    return replace(plan, apart=apart if costs.profile == HOST else ())


def on_scipy(costs: Costs) -> bool:
    return costs.profile == HOST and costs.in_memory and costs.entries_per_row is not None


def _is_wide_lasso(costs: Costs, has_l1: bool) -> bool:
    return has_l1 and on_scipy(costs) and costs.order > FEWEST_SCREENED // 4


def _n_groups(n_classes: int, has_l1: bool) -> int:
    return 0 if has_l1 else min(MOST_GROUPS, (n_classes + 1) // 3)
