"""Inverting measured curvature plus the L2 penalty, over the parameters that are free."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from jax_linclass.data.rows import each
from jax_linclass.solver.curvature import Curvature, Diagonal, Groups, Matrices
from jax_linclass.solver.factor import Square, inverse_root
from jax_linclass.solver.problem import Problem, Theta, centre

Line = Float[Array, "order"]


class Preconditioner(NamedTuple):
    solve: Callable[[Theta], Theta]  # symmetric; a Partial, so that it can be passed through jit
    unresolved: Bool[Array, ""]  # whether some direction's curvature is lost in rounding


@partial(jax.jit, inline=True)
def invert(curvature: Curvature, problem: Problem) -> Preconditioner:
    if isinstance(curvature, Diagonal):
        solve = Partial(_solve_diagonal, curvature, diagonal_units(curvature, problem), problem)
        return Preconditioner(solve, jnp.array(False))

    def one_matrix(parts: tuple) -> tuple[Square, Array]:
        matrix, unit = unit_diagonal(*parts, problem)
        root, jitter = inverse_root(matrix)
        return root * unit, jitter * (root**2).sum(axis=0).max()

    roots, jitter_share = each(one_matrix, per_matrix(curvature, problem))
    solve = Partial(_solve_matrices, roots, curvature.groups, problem)
    return Preconditioner(solve, jitter_share.max() > 0.1)


def per_matrix(curvature: Matrices, problem: Problem) -> tuple:
    """For each matrix: its values, and the scale, L2 penalty and freedom of its parameters."""
    count, order, _ = curvature.values.shape
    free = problem.free
    if curvature.groups is not None:
        free = jnp.concatenate(
            [free, free.any(axis=0) & curvature.groups.any(axis=1, keepdims=True)]
        )
    scale, l2, free = (
        jnp.broadcast_to(a, free.shape).reshape(count, order)
        for a in (curvature.scale, problem.l2, free)
    )
    return curvature.values, scale, l2, free


def unit_diagonal(
    values: Square, scale: Line, l2: Line, free: Bool[Array, "order"], problem: Problem
) -> tuple[Square, Line]:
    """`unit * Hessian * unit`, whose diagonal is 1, and `unit`, which is 0 where not free."""
    # Squaring nothing in the user's units keeps columns of 1e-200 or 1e200 in range.
    size = jnp.hypot(scale * jnp.sqrt(jnp.maximum(jnp.diag(values), 0)), jnp.sqrt(l2))
    unit = jnp.where(free & (size > 0), 1 / size, 0)
    matrix = values * (scale * unit) * (scale * unit)[:, None]
    identity = jnp.eye(len(unit), dtype=bool)
    matrix = jnp.where(identity, 1, matrix)
    k, width = problem.free.shape
    if len(unit) > width:
        # Moving all classes alike changes nothing. Any curvature there makes the matrix regular.
        column = jnp.arange(len(unit)) % width
        largest = jnp.tile(jnp.where(unit > 0, 1 / unit, 0).reshape(k, width).max(axis=0), k)
        shared = jnp.where((problem.l1[column] == 0) & (unit > 0), size / largest, 0)
        matrix += (column == column[:, None]) * shared * shared[:, None] / k
    return matrix, unit


def _solve_matrices(roots: Array, groups: Groups | None, problem: Problem, v: Theta) -> Theta:
    k = len(v)
    v = centre(problem, v)
    parts = v if groups is None else jnp.concatenate([v, groups @ v])
    halfway = jnp.einsum("gij,gj->gi", roots, parts.reshape(len(roots), -1))
    parts = jnp.einsum("gi,gij->gj", halfway, roots).reshape(parts.shape)
    return centre(problem, parts if groups is None else parts[:k] + groups.T @ parts[k:])


def diagonal_units(curvature: Diagonal, problem: Problem) -> Float[Array, "k d"]:
    """One over the root of each weight's curvature, once its class's bias has followed it."""
    scale, l2 = curvature.scale[:-1], problem.l2[:-1]
    if curvature.basis is None:
        size = jnp.hypot(scale * jnp.sqrt(curvature.spread), jnp.sqrt(l2))
    else:
        size = jnp.sqrt(curvature.spread + (l2 / scale / scale) @ curvature.basis**2)
    return jnp.where(size > 0, 1 / size, 0)


def _solve_diagonal(curvature: Diagonal, unit: Array, problem: Problem, v: Theta) -> Theta:
    scale, total, mean, _, basis = curvature
    v = jnp.where(problem.free, centre(problem, v), 0)
    v_w, v_b = v[:, :-1], v[:, -1:]
    if basis is None:
        mean = mean * scale[:-1] * problem.free[:, -1:]
        w = jnp.where(problem.free[:, :-1], (v_w - mean * v_b) * unit * unit, 0)
        b = v_b / total - (mean * w).sum(axis=1, keepdims=True)
    else:
        rotated = ((v_w / scale[:-1]) @ basis - mean * v_b) * unit * unit
        w = rotated @ basis.T / scale[:-1]
        b = v_b / total - (mean * rotated).sum(axis=1, keepdims=True)
    return centre(problem, jnp.where(problem.free, jnp.concatenate([w, b], axis=1), 0))
