"""Curvature as one diagonal per class, for when matrices would cost too much.

A diagonal is blind to collinear columns. So the busiest columns, or all, are first turned into a
basis in which the mean class's Hessian is diagonal.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jax_linclass.core import losses
from jax_linclass.data.rows import Block, Rows, dense_columns
from jax_linclass.solver import gram
from jax_linclass.solver.factor import eigenvectors
from jax_linclass.solver.gram import Scale
from jax_linclass.solver.groups import Groups, curvature_along
from jax_linclass.solver.problem import Logits, Problem, pull_back

Columns = Int[Array, " m"]


class Rotation(NamedTuple):
    columns: Columns  # ascending
    basis: Float[Array, "m m"]

    def turn(self, v: Float[Array, "lines d+1"], back: bool = False) -> Float[Array, "lines d+1"]:
        m, basis = len(self.columns), self.basis.T if back else self.basis
        place = slice(m) if m == v.shape[1] - 1 else self.columns
        return v.at[:, place].set(v[:, place] @ basis)


class Diagonal(NamedTuple):
    """Each column's mean and spread under the curvature of each class and group of classes.

    For the bias, the mean is zero and the spread is its curvature.
    """

    scale: Scale
    mean: Float[Array, "lines d+1"]
    spread: Float[Array, "lines d+1"]
    rotation: Rotation | None  # of the scaled columns
    groups: Groups | None
    reach: Float[Array, " d+1"]  # a scaled column's size where it is not zero


def measure_diagonal(
    rows: Rows, problem: Problem, logits: Logits, groups: Groups | None
) -> Diagonal:
    rotation, scale, weight = None, problem.scale, problem.total_weight
    reach = jnp.append(rows.reduce(_block_squares, scale, grain="block") / problem.n_rows, 1)
    if problem.plan.n_rotated:
        columns = _busiest(problem, reach)
        mean_gram = rows.reduce(_block_mean_gram, logits, scale, columns, grain="block")
        rotation = Rotation(columns, _shared_basis(mean_gram, problem, columns))
    first, second = rows.reduce(_block_moments, logits, scale, rotation, groups, grain="block")
    eps = jnp.finfo(first.dtype).eps
    total = first[:, -1:] + eps**2 * weight
    mean = first[:, :-1] / total * problem.plan.bias
    spread = jnp.maximum(second - total * mean**2, 4 * eps * second)
    mean, spread = jnp.pad(mean, ((0, 0), (0, 1))), jnp.concatenate([spread, total], axis=1)
    return Diagonal(scale, mean, spread / weight, rotation, groups, reach)


@jax.jit
def _busiest(problem: Problem, reach: Float[Array, " d+1"]) -> Columns:
    """The columns that most rows use and that the penalty holds least."""
    looseness = jnp.minimum(problem.scale * jnp.sqrt(reach / problem.l2), 1e6)
    score = jnp.where((reach > 0) & problem.free.any(axis=0), jnp.log1p(looseness) / reach, 0)
    return jnp.sort(jax.lax.top_k(score[:-1], problem.plan.n_rotated)[1])


def _block_squares(block: Block, scale: Scale) -> Float[Array, " d"]:
    return ((block.weight > 0).astype(scale.dtype)[None] @ (block.x * (1 / scale[:-1])) ** 2)[0]


def _block_mean_gram(block: Block, logits: Logits, scale: Scale, columns: Columns) -> Array:
    h = losses.curvature(logits(block)).mean(axis=0) * block.weight
    return gram.gram(gram.design(dense_columns(block.x, columns), jnp.append(scale[columns], 1)), h)


def _block_moments(
    block: Block, logits: Logits, scale: Scale, rotation: Rotation | None, groups: Groups | None
) -> tuple:
    h = curvature_along(logits(block), groups) * block.weight

    def moments(x: Any) -> tuple:
        return pull_back(h, block._replace(x=x)), h @ x**2

    x = block.x * (1 / scale[:-1])
    if rotation is None:
        return moments(x)
    columns, basis = rotation
    first, second = moments(dense_columns(x, columns) @ basis)
    if len(columns) == x.shape[1]:
        return first, second
    return tuple(a.at[:, columns].set(b) for a, b in zip(moments(x), (first[:, :-1], second)))


@jax.jit
def _shared_basis(mean_gram: Array, problem: Problem, columns: Columns) -> Float[Array, "m m"]:
    """A basis in which the penalty and the mean class's centred Hessian are both diagonal."""
    mean_gram /= problem.total_weight
    sums, total = mean_gram[-1, :-1], mean_gram[-1, -1]
    covariance = mean_gram[:-1, :-1] - jnp.outer(sums, sums / total) * problem.plan.bias
    penalty = (problem.l2 / problem.scale / problem.scale)[columns]
    # The small ridge outweighs rounding, and orders the basis even where there is no penalty.
    size = jnp.diag(mean_gram)[:-1]
    ridge = penalty + jnp.sqrt(jnp.finfo(size.dtype).eps) * jnp.where(size > 0, size, 1)
    unit = jax.lax.rsqrt(ridge)
    return unit[:, None] * eigenvectors(covariance * unit * unit[:, None])
