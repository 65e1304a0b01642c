"""Measuring as much of the loss's Hessian as the plan keeps. Penalties are added later."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jax_linclass.data.rows import Block, Rows, each
from jax_linclass.solver import gram, tails
from jax_linclass.solver.diagonal import Diagonal, measure_diagonal
from jax_linclass.solver.gram import Scale
from jax_linclass.solver.groups import Groups, curvature_along, find_groups
from jax_linclass.solver.plan import Plan
from jax_linclass.solver.problem import Logits, PerRow, Problem


class Matrices(NamedTuple):
    """The whole Hessian as one matrix, or one block per class and per group of classes."""

    scale: Scale
    values: Float[Array, "count order order"]
    groups: Groups | None


Curvature = Matrices | Diagonal


def measure(rows: Rows, problem: Problem, logits: Logits) -> Curvature:
    plan, scale, groups = problem.plan, problem.scale, find_groups(rows, problem, logits)
    if plan.kind == "exact":  # only the iteration can use that
        plan = replace(plan, kind="full")
    if plan.kind == "diagonal":
        return measure_diagonal(rows, problem, logits, groups)
    if plan.sample_rows is None:
        values = rows.reduce(_block_matrices, logits, scale, groups, plan, grain="block")
    else:
        values = rows.reduce(_sampled_matrices, logits, scale, groups, plan, grain="stack")
    return Matrices(scale, values / problem.total_weight, groups)


def prepared(rows: Rows, problem: Problem) -> Rows:
    """The rows, with what every sample of them needs worked out once."""
    if problem.plan.sample_rows is None:
        return rows
    return rows.noting(gram.row_lengths, problem.scale)


def row_hessians(z: PerRow) -> Float[Array, "k k rows"]:
    """Each row's second derivative in its logits."""
    directions = jnp.eye(len(z), dtype=z.dtype)[..., None]
    return jax.vmap(tails.curvature_times, in_axes=(None, 0))(z, directions)


def _block_matrices(
    block: Block, logits: Logits, scale: Scale, groups: Groups | None, plan: Plan
) -> Array:
    z = logits(block)
    full = plan.kind == "full"
    product = partial(gram.kronecker_gram if full else gram.grams, lanes=plan.lanes)
    h = row_hessians(z) if full else curvature_along(z, groups)
    matrices = gram.over_rows(product, block.x, scale, h * block.weight)
    return matrices[None] if full else matrices


def _sampled_matrices(
    blocks: Block, logits: Logits, scale: Scale, groups: Groups | None, plan: Plan
) -> Array:
    """Rows are drawn by curvature times size, so that each rare dummy column gets its share."""
    assert plan.sample_rows is not None
    size = plan.sample_rows

    def per_row(block: Block) -> tuple:
        z = logits(block)
        lengths = gram.row_lengths(block, scale)[None]
        return z if plan.kind == "full" else curvature_along(z, groups) * block.weight, lengths

    values, (lengths,) = (
        jnp.moveaxis(a, 0, 1).reshape(a.shape[1], -1) for a in each(per_row, blocks)
    )
    if plan.kind == "full":
        weight = blocks.weight.ravel()
        score = curvature_along(values, None).sum(axis=0) * weight * lengths
        rows, places, factor = gram.sample(blocks, scale, score, size)
        h = row_hessians(values[:, places]) * weight[places] * factor
        return gram.kronecker_gram(rows, h)[None]

    def one_block(h: Float[Array, " n"]) -> Array:
        rows, places, factor = gram.sample(blocks, scale, h * lengths, size)
        return gram.gram(rows, h[places] * factor)

    def next_block(last: tuple, h: Float[Array, " n"]) -> tuple:
        """At a cold start every class weighs the rows alike, so one matrix serves them all."""
        shares = h / (h.sum() + jnp.finfo(h.dtype).tiny)
        alike = jnp.abs(shares - last[0]).sum() < 1e-3
        matrix = jax.lax.cond(alike, lambda: last[1], lambda: one_block(shares))
        return (shares, matrix), matrix * h.sum()

    start = jnp.zeros_like(lengths), jnp.zeros((len(scale),) * 2, scale.dtype)
    return jax.lax.scan(next_block, start, values)[1]
