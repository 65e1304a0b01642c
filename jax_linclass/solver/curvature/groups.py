"""Groups of classes that move together, which curvature kept class by class would misjudge."""

from typing import NamedTuple, Protocol

from jaxtyping import Array, Bool, Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.linalg import eigenvectors
from jax_linclass.solver.problem import Logits, PerRow, Problem, Theta
from jax_linclass.solver.tails import derivatives

Groups = Float[Array, "groups k"]
Lines = Float[Array, "lines d+1"]  # one per class, then one per group


class Parts(Protocol):
    """The inverse for each line on its own."""

    def size(self, v: Lines) -> Scalar: ...

    def solve(self, v: Lines) -> Lines: ...


class SummedInverse(NamedTuple):
    """An additive Schwarz preconditioner: a part for each class and for each group of them."""

    parts: Parts
    groups: Groups | None
    problem: Problem

    def solve(self, v: Theta) -> Theta:
        k, lines = len(v), self.parts.solve(self._lines(self.problem.centred(v)))
        if self.groups is not None:  # which may be from rows that had a class that these lack
            lines = lines[:k] + self.problem.present * (self.groups.T @ lines[k:])
        return self.problem.centred(lines)

    def size(self, v: Theta) -> Scalar:
        return self.parts.size(self._lines(v))

    def _lines(self, v: Theta) -> Lines:
        return v if self.groups is None else namespace(v).concatenate([v, self.groups @ v])


def free_lines(problem: Problem, groups: Groups | None) -> Bool[Array, "lines d+1"]:
    if groups is None:
        return problem.free
    in_groups = problem.free.any(axis=0) & groups.any(axis=1, keepdims=True)
    return namespace(groups).concatenate([problem.free, in_groups])


def curvature_along(z: PerRow, groups: Groups | None) -> Float[Array, "lines rows"]:
    """The second derivative along each class, then along each group: its variance under p."""
    row, xp = derivatives(z), namespace(z)
    if groups is None:
        return row.curvature()
    variances = xp.maximum(groups**2 @ row.p - (groups @ row.p) ** 2, 0)
    return xp.concatenate([row.curvature(), variances])


def find_groups(rows: Rows, problem: Problem, logits: Logits, count: int) -> Groups | None:
    """The mixes of classes that blocks per class misjudge most.

    Classes that are confused with each other and with no others can move together at little cost,
    though each alone is stiff. They are the low eigenvectors of the confusion graph's Laplacian.
    """
    if not count:
        return None
    confusion = rows.reduce(_block_confusion, logits)
    xp = namespace(confusion)
    identity = xp.eye(len(confusion), dtype=confusion.dtype)
    links = confusion * (1 - identity)
    degree = links.sum(axis=1)
    unit = xp.where(degree > 0, degree**-0.5, 0)
    groups = eigenvectors(identity - links * unit * unit[:, None])[:, 1 : 1 + count].T * unit
    groups = (groups - groups @ problem.centring.T) * problem.present.T
    length = xp.linalg.norm(groups, axis=1, keepdims=True)
    return xp.where(length > 0, groups / length, 0)


def _block_confusion(block: Block, logits: Logits) -> Float[Array, "k k"]:
    p = losses.probability(logits(block))
    return (p * block.weight) @ p.T
