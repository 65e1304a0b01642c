"""Measuring as much of the loss's Hessian as the plan keeps. Penalties are added later."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jax_linclass.core import losses
from jax_linclass.data.rows import Block, Rows, each, times_rows
from jax_linclass.solver import gram
from jax_linclass.solver.gram import Scale
from jax_linclass.solver.plan import Plan
from jax_linclass.solver.problem import Logits, PerRow, Problem, pull_back

Groups = Float[Array, "groups k"]


class Matrices(NamedTuple):
    """The whole Hessian as one matrix, or one block per class and per group of classes."""

    scale: Scale
    values: Float[Array, "count order order"]
    groups: Groups | None


class Diagonal(NamedTuple):
    """Each column's mean and spread under the curvature of each class and group of classes.

    For the bias, the mean is zero and the spread is its curvature.
    """

    scale: Scale
    mean: Float[Array, "lines d+1"]
    spread: Float[Array, "lines d+1"]
    basis: Float[Array, "d+1 d+1"] | None  # of the scaled columns
    groups: Groups | None
    reach: Float[Array, "d+1"] | None  # under L1, a scaled column's size where it is not zero


Curvature = Matrices | Diagonal


def measure(rows: Rows, problem: Problem, logits: Logits) -> Curvature:
    plan, scale, groups = problem.plan, problem.scale, None
    if plan.n_groups:
        groups = _slowest_groups(rows.reduce(_block_class_hessian, logits), problem)
    if plan.kind in ("diagonal", "rotated"):
        return _measure_diagonal(rows, problem, logits, groups)
    if plan.sample_rows is None:
        values = rows.reduce(_block_matrices, logits, scale, groups, plan, grain="block")
    else:
        values = rows.reduce(_sampled_matrices, logits, scale, groups, plan, grain="stack")
    return Matrices(scale, values / problem.total_weight, groups)


def prepared(rows: Rows, problem: Problem) -> Rows:
    """The rows, with what every sample of them needs worked out once."""
    return rows if problem.plan.sample_rows is None else rows.noting(row_lengths, problem.scale)


def row_lengths(block: Block, scale: Scale) -> Float[Array, "rows"]:
    return 1 + times_rows(1 / scale[None, :-1], abs(block.x))[0]


def row_hessians(z: PerRow) -> Float[Array, "k k rows"]:
    """Each row's second derivative in its logits."""
    directions = jnp.eye(len(z), dtype=z.dtype)[..., None]
    return jax.vmap(losses.curvature_times, in_axes=(None, 0))(z, directions)


def _curvature_along(z: PerRow, groups: Groups | None) -> Float[Array, "count rows"]:
    """The second derivative along each class, then along each group."""
    if groups is None:
        return losses.curvature(z)
    along = [jnp.maximum(v @ losses.curvature_times(z, v[:, None]), 0) for v in groups]
    return jnp.concatenate([losses.curvature(z), jnp.stack(along)])


def _block_class_hessian(block: Block, logits: Logits) -> Float[Array, "k k"]:
    p = losses.probability(logits(block))
    return (p * block.weight) @ p.T


@jax.jit
def _slowest_groups(confusion: Float[Array, "k k"], problem: Problem) -> Groups:
    """The mixes of classes that blocks per class misjudge most.

    Classes that are confused with each other and with no others can move together at little cost,
    though each alone is stiff. They are the low eigenvectors of the confusion graph's Laplacian.
    """
    identity = jnp.eye(len(confusion), dtype=confusion.dtype)
    links = confusion * (1 - identity)
    degree = links.sum(axis=1)
    unit = jnp.where(degree > 0, jax.lax.rsqrt(degree), 0)
    _, vectors = jnp.linalg.eigh(identity - links * unit * unit[:, None])
    groups = vectors[:, 1 : 1 + problem.plan.n_groups].T * unit
    present = problem.present.T
    groups = (groups - groups.sum(axis=1, keepdims=True) / present.sum()) * present
    length = jnp.linalg.norm(groups, axis=1, keepdims=True)
    return jnp.where(length > 0, groups / length, 0)


def _block_matrices(
    block: Block, logits: Logits, scale: Scale, groups: Groups | None, plan: Plan
) -> Array:
    z = logits(block)
    full = plan.kind == "full"
    product = partial(gram.kronecker_gram if full else gram.grams, lanes=plan.lanes)
    h = row_hessians(z) if full else _curvature_along(z, groups)
    matrices = gram.over_block(product, block, scale, h * block.weight)
    return matrices[None] if full else matrices


def _sampled_matrices(
    blocks: Block, logits: Logits, scale: Scale, groups: Groups | None, plan: Plan
) -> Array:
    """Rows are drawn by curvature times size, so that each rare dummy column gets its share."""
    assert plan.sample_rows is not None
    size = plan.sample_rows

    def per_row(block: Block) -> tuple:
        z = logits(block)
        lengths = (row_lengths(block, scale) if block.note is None else block.note)[None]
        return z if plan.kind == "full" else _curvature_along(z, groups) * block.weight, lengths

    values, (lengths,) = (
        jnp.moveaxis(a, 0, 1).reshape(a.shape[1], -1) for a in each(per_row, blocks)
    )
    if plan.kind == "full":
        weight = blocks.weight.ravel()
        score = _curvature_along(values, None).sum(axis=0) * weight * lengths
        rows, places, factor = gram.sample(blocks, scale, score, size)
        h = row_hessians(values[:, places]) * weight[places] * factor
        return gram.kronecker_gram(rows, h)[None]

    def one_block(h: Float[Array, "n"]) -> Array:
        rows, places, factor = gram.sample(blocks, scale, h * lengths, size)
        return gram.gram(rows, h[places] * factor)

    def next_block(last: tuple, h: Float[Array, "n"]) -> tuple:
        """At a cold start every class weighs the rows alike, so one matrix serves them all."""
        shares = h / (h.sum() + jnp.finfo(h.dtype).tiny)
        alike = jnp.abs(shares - last[0]).sum() < 1e-3
        matrix = jax.lax.cond(alike, lambda: last[1], lambda: one_block(shares))
        return (shares, matrix), matrix * h.sum()

    start = jnp.zeros_like(lengths), jnp.zeros((len(scale),) * 2, scale.dtype)
    return jax.lax.scan(next_block, start, values)[1]


def _measure_diagonal(
    rows: Rows, problem: Problem, logits: Logits, groups: Groups | None
) -> Diagonal:
    basis, scale, weight = None, problem.scale, problem.total_weight
    if problem.plan.kind == "rotated":
        basis = _shared_basis(rows.reduce(_block_mean_gram, logits, scale, grain="block"), problem)
    first, second = rows.reduce(_block_moments, logits, scale, basis, groups, grain="block")
    eps = jnp.finfo(first.dtype).eps
    total = first[:, -1:] + eps**2 * weight
    mean = first[:, :-1] / total * problem.plan.bias
    spread = jnp.maximum(second - total * mean**2, 4 * eps * second)
    mean, spread = jnp.pad(mean, ((0, 0), (0, 1))), jnp.concatenate([spread, total], axis=1)
    if basis is not None:
        basis = jnp.pad(basis, (0, 1)).at[-1, -1].set(1)
    reach = None
    if problem.plan.has_l1:
        reach = jnp.append(rows.reduce(_block_squares, scale, grain="block") / problem.n_rows, 1)
    return Diagonal(scale, mean, spread / weight, basis, groups, reach)


def _block_squares(block: Block, scale: Scale) -> Float[Array, "d"]:
    return ((block.weight > 0).astype(scale.dtype)[None] @ (block.x * (1 / scale[:-1])) ** 2)[0]


def _block_moments(
    block: Block, logits: Logits, scale: Scale, basis: Array | None, groups: Groups | None
) -> tuple:
    h = _curvature_along(logits(block), groups) * block.weight
    x = block.x * (1 / scale[:-1])
    x = x if basis is None else x @ basis
    return pull_back(h, block._replace(x=x)), h @ x**2


def _block_mean_gram(block: Block, logits: Logits, scale: Scale) -> Array:
    h = losses.curvature(logits(block)).mean(axis=0) * block.weight
    return gram.over_block(gram.gram, block, scale, h)


@jax.jit
def _shared_basis(mean_gram: Array, problem: Problem) -> Float[Array, "d d"]:
    """A basis in which the penalty and the mean class's centred Hessian are both diagonal."""
    mean_gram /= problem.total_weight
    sums, total = mean_gram[-1, :-1], mean_gram[-1, -1]
    covariance = mean_gram[:-1, :-1] - jnp.outer(sums, sums / total) * problem.plan.bias
    penalty = problem.l2[:-1] / problem.scale[:-1] / problem.scale[:-1]
    # The small ridge outweighs rounding, and orders the basis even where there is no penalty.
    size = jnp.diag(mean_gram)[:-1]
    ridge = penalty + jnp.sqrt(jnp.finfo(size.dtype).eps) * jnp.where(size > 0, size, 1)
    unit = jax.lax.rsqrt(ridge)
    return unit[:, None] * jnp.linalg.eigh(covariance * unit * unit[:, None])[1]
