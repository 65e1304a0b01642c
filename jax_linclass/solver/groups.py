"""Groups of classes that move together, which curvature kept class by class would misjudge."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jax_linclass.core import losses
from jax_linclass.data.rows import Block, Rows
from jax_linclass.solver import tails
from jax_linclass.solver.factor import eigenvectors
from jax_linclass.solver.problem import Logits, PerRow, Problem

Groups = Float[Array, "groups k"]


def find_groups(rows: Rows, problem: Problem, logits: Logits) -> Groups | None:
    if not problem.plan.n_groups:
        return None
    return _slowest(rows.reduce(_block_class_hessian, logits), problem)


def curvature_along(z: PerRow, groups: Groups | None) -> Float[Array, "count rows"]:
    """The second derivative along each class, then along each group."""
    if groups is None:
        return tails.curvature(z)
    along = [jnp.maximum(v @ losses.curvature_times(z, v[:, None]), 0) for v in groups]
    return jnp.concatenate([tails.curvature(z), jnp.stack(along)])


def _block_class_hessian(block: Block, logits: Logits) -> Float[Array, "k k"]:
    p = losses.probability(logits(block))
    return (p * block.weight) @ p.T


@jax.jit
def _slowest(confusion: Float[Array, "k k"], problem: Problem) -> Groups:
    """The mixes of classes that blocks per class misjudge most.

    Classes that are confused with each other and with no others can move together at little cost,
    though each alone is stiff. They are the low eigenvectors of the confusion graph's Laplacian.
    """
    identity = jnp.eye(len(confusion), dtype=confusion.dtype)
    links = confusion * (1 - identity)
    degree = links.sum(axis=1)
    unit = jnp.where(degree > 0, jax.lax.rsqrt(degree), 0)
    vectors = eigenvectors(identity - links * unit * unit[:, None])
    groups = vectors[:, 1 : 1 + problem.plan.n_groups].T * unit
    present = problem.present.T
    groups = (groups - groups.sum(axis=1, keepdims=True) / present.sum()) * present
    length = jnp.linalg.norm(groups, axis=1, keepdims=True)
    return jnp.where(length > 0, groups / length, 0)
