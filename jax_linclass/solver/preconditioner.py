"""Inverting measured curvature plus the L2 penalty, over the parameters that are free."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jax_linclass.core.losses import Scalar
from jax_linclass.solver.curvature import Curvature, Matrices
from jax_linclass.solver.diagonal import Diagonal, Rotation
from jax_linclass.solver.factor import Square, inverse_root, with_unit_diagonal
from jax_linclass.solver.groups import Groups
from jax_linclass.solver.problem import Problem, Theta, centre, dot

Line = Float[Array, " order"]
Lines = Float[Array, "lines d+1"]  # one per class, then one per group


class Blocks(NamedTuple):
    """Matrices R with R' R the inverse."""

    roots: Float[Array, "count order order"]

    def whiten(self, v: Lines) -> Array:
        return jnp.einsum("gij,gj->gi", self.roots, v.reshape(len(self.roots), -1))

    def solve(self, v: Lines) -> Lines:
        return jnp.einsum("gi,gij->gj", self.whiten(v), self.roots).reshape(v.shape)


class Scaling(NamedTuple):
    """Each weight on its own, once its class's bias has followed it, perhaps in another basis."""

    unit: Lines  # one over the root of the curvature, and 0 where not free
    mean: Lines  # 0 for the bias
    rotation: Rotation | None

    def whiten(self, v: Lines) -> Lines:
        v = v if self.rotation is None else self.rotation.turn(v)
        return (v - self.mean * v[:, -1:]) * self.unit

    def solve(self, v: Lines) -> Lines:
        w = self.whiten(v) * self.unit
        w = w.at[:, -1].add(-(self.mean * w).sum(axis=1))
        return w if self.rotation is None else self.rotation.turn(w, back=True)


class Preconditioner(NamedTuple):
    """A symmetric stand-in for the inverse Hessian: a part per class and per group of them."""

    parts: Blocks | Scaling
    groups: Groups | None
    problem: Problem

    def solve(self, v: Theta) -> Theta:
        k, lines = len(v), self.parts.solve(self._lines(centre(self.problem, v)))
        return centre(
            self.problem, lines if self.groups is None else lines[:k] + self.groups.T @ lines[k:]
        )

    def size(self, v: Theta) -> Scalar:
        """v . solve(v) for a centred v, at half the cost."""
        white = self.parts.whiten(self._lines(v))
        return dot(white, white)

    def _lines(self, v: Theta) -> Lines:
        return v if self.groups is None else jnp.concatenate([v, self.groups @ v])


@partial(jax.jit, inline=True)
def invert(curvature: Curvature, problem: Problem) -> Preconditioner:
    if isinstance(curvature, Diagonal):
        return Preconditioner(scaling(curvature, problem), curvature.groups, problem)

    values, scale, l2, free = per_matrix(curvature, problem)

    def invert_in_place(i: Array | int, values: Array) -> Array:
        matrix, unit = unit_diagonal(values[i], scale[i], l2[i], free[i], problem)
        return values.at[i].set(inverse_root(matrix)[0] * unit)

    if len(values) == 1:
        roots = invert_in_place(0, values)
    else:
        roots = jax.lax.fori_loop(0, len(values), invert_in_place, values)
    return Preconditioner(Blocks(roots), curvature.groups, problem)


def scaling(curvature: Diagonal, problem: Problem) -> Scaling:
    scale, mean, spread, rotation, groups, _ = curvature
    unit, root_l2, free = scale, jnp.sqrt(problem.l2), _free_lines(problem, groups)
    if rotation is not None:  # the basis takes over the turned columns' units and freedom
        columns, basis = rotation
        basis = basis / scale[columns, None] * free.any(axis=0)[columns, None]
        turned_l2 = jnp.linalg.norm(root_l2[columns, None] * basis, axis=0)
        unit, root_l2 = unit.at[columns].set(1), root_l2.at[columns].set(turned_l2)
        free = free.at[:, columns].set(free.any(axis=1, keepdims=True))
        rotation = Rotation(columns, basis)
    size = jnp.hypot(unit * jnp.sqrt(spread), root_l2)
    return Scaling(jnp.where(free & (size > 0), 1 / size, 0), mean * unit, rotation)


def _free_lines(problem: Problem, groups: Groups | None) -> Bool[Array, "lines d+1"]:
    if groups is None:
        return problem.free
    in_groups = problem.free.any(axis=0) & groups.any(axis=1, keepdims=True)
    return jnp.concatenate([problem.free, in_groups])


def per_matrix(curvature: Matrices, problem: Problem) -> tuple:
    """For each matrix: its values, and the scale, L2 penalty and freedom of its parameters."""
    count, order, _ = curvature.values.shape
    free = _free_lines(problem, curvature.groups)
    scale, l2, free = (
        jnp.broadcast_to(a, free.shape).reshape(count, order)
        for a in (curvature.scale, problem.l2, free)
    )
    return curvature.values, scale, l2, free


def unit_diagonal(
    values: Square, scale: Line, l2: Line, free: Bool[Array, " order"], problem: Problem
) -> tuple[Square, Line]:
    """`unit * Hessian * unit`, whose diagonal is 1, and `unit`, which is 0 where not free."""
    # Squaring nothing in the user's units keeps columns of 1e-200 or 1e200 in range.
    size = jnp.hypot(scale * jnp.sqrt(jnp.maximum(jnp.diag(values), 0)), jnp.sqrt(l2))
    unit = jnp.where(free & (size > 0), 1 / size, 0)
    matrix = with_unit_diagonal(values, scale * unit)
    k, width = problem.free.shape
    if len(unit) > width:
        # Moving all classes alike changes nothing. Any curvature there makes the matrix regular.
        column = jnp.arange(len(unit)) % width
        largest = jnp.tile(jnp.where(unit > 0, 1 / unit, 0).reshape(k, width).max(axis=0), k)
        shared = jnp.where((problem.l1[column] == 0) & (unit > 0), size / largest, 0)
        matrix += (column == column[:, None]) * shared * shared[:, None] / k
    return matrix, unit
