"""The preconditioners that a problem could have, from the weakest to the strongest, with prices."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from jax.tree_util import Partial

from jax_linclass.rows.block import Rows
from jax_linclass.solver import hessian
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.gap import Model
from jax_linclass.solver.newton import newton_model
from jax_linclass.solver.objective import Probabilities, Problem, Theta, row_curvature
from jax_linclass.solver.preconditioners import blocks, diagonal, heavy_rows
from jax_linclass.solver.sampling import draw_rows, sample

DIAGONAL_PASSES = 6
SAMPLE_PASSES = 2  # what a sample may cost, if it is then large enough
ROWS_PER_CLASS = 100  # in a sample that all classes share
LEAST_STEP_UP = 2  # in price; an offer that is nearer to a stronger one would only put that off
CARE = 4  # times the price


class Preconditioner(Protocol):
    def solve(self, v: Theta) -> Theta:
        """About the inverse of the penalised Hessian, over what is free, times v."""


class Offer(NamedTuple):
    price: float  # in passes
    build: Callable[[Rows, Problem, Probabilities], Preconditioner]


def offers(costs: Costs, careful: bool = False, whole: bool = True) -> list[Offer]:
    """A `careful` Hessian is built from all rows, and again if it has lost digits. Without
    `whole`, none spans the classes."""
    _, n, m, k, entries_per_row, *_ = costs
    # Room for all the columns that are dense, in a few times the memory that x takes.
    n_busy = min(int(6 * (entries_per_row or m)) + 1, diagonal.MOST_BUSY_COLUMNS * CARE**careful)
    weakest, others = Offer(DIAGONAL_PASSES, partial(diagonal_of, n_busy, n)), []
    if entries_per_row is not None and costs.samples:
        n_heavy = min(heavy_rows.most_heavy_rows(n * entries_per_row, k), n)
        price = 2 * DIAGONAL_PASSES + 3 * costs.factors(n_heavy, k)
        others.append(Offer(price, partial(heavy_rows_of, n_busy)))
    if entries_per_row is None and k > 1 and m <= hessian.MAX_ORDER:
        size = min(max(costs.sample_rows(m, 0), ROWS_PER_CLASS * k), n)
        others.append(Offer(costs.shared_basis(size), partial(diagonal_of, m, size)))
    if k > 1 and k * m * m <= blocks.MOST_ENTRIES:
        size = costs.sample_rows(m, SAMPLE_PASSES, k)
        price = costs.grams(size, m, k) + 1.5 * costs.factors(m, k)
        others.append(Offer(price, partial(blocks_of, size)))
    if whole and k * m <= hessian.MAX_ORDER:
        size = n if careful else costs.sample_rows(k * m, SAMPLE_PASSES)
        price = costs.hessian(size, k * m) * CARE**careful
        others.append(Offer(price, partial(whole_hessian, size, careful)))
    kept: list[Offer] = []
    for offer in reversed(others):
        if not kept or LEAST_STEP_UP * offer.price < kept[0].price:
            kept.insert(0, offer)
    return [weakest, *kept]


def diagonal_of(
    n_rotated: int, n_rows: int, rows: Rows, problem: Problem, at: Probabilities
) -> Preconditioner:
    m, curvature, rows = len(problem.l2), Partial(row_curvature, at), rows.host or rows
    if n_rotated < m - 1:
        columns = diagonal.busiest_columns(rows, problem, n_rotated)
        return diagonal.build_diagonal(rows, problem, curvature, columns, levelled=True)
    rows = sample(rows, draw_rows(rows, at, n_rows), m)
    return diagonal.build_diagonal(rows, problem, curvature, np.arange(m))


def heavy_rows_of(
    n_rotated: int, rows: Rows, problem: Problem, at: Probabilities
) -> Preconditioner:
    host = rows.host
    assert host is not None
    if problem.unpenalised[:-1].any():  # and so has nothing to measure a row's weight against
        return diagonal_of(n_rotated, len(host.source.y), rows, problem, at)
    columns = diagonal.busiest_columns(host, problem, n_rotated)
    return heavy_rows.build_heavy_rows(host, problem, Partial(row_curvature, at), columns)


def blocks_of(n_rows: int, rows: Rows, problem: Problem, at: Probabilities) -> Preconditioner:
    return blocks.build_blocks(rows, problem, Partial(row_curvature, at), n_rows)


def whole_hessian(
    n_rows: int, careful: bool, rows: Rows, problem: Problem, at: Probabilities
) -> Model:
    moving = hessian.without_reference(problem, problem.free)
    return newton_model(rows, problem, at, moving, n_rows, careful=careful)
