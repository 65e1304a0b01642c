"""The Hessian over some or all of the parameters, and its factor, which gives Newton's step."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Block, Rows
from jax_linclass.rows.design import Columns, Design
from jax_linclass.runtime.arrays import diagonal_of, eps_of, set_at, times_transposed, with_diagonal
from jax_linclass.runtime.linalg import Square, inverse_root
from jax_linclass.solver import gram
from jax_linclass.solver.objective import Mask, Probabilities, Problem, Theta

Bases = Float[Array, "k chosen chosen"]

MAX_ORDER = 4096  # of any matrix that is factorised
MOST_PICKED_SHARE = 0.8
DAMPING, LEAST_DAMPING_IN_EPS, MOST_ROOT_DAMPING_IN_L1 = 1e-10, 2048, 100


class Picks(NamedTuple):
    """Single parameters, in the order of `theta.ravel()`."""

    classes: Int[Array, " order"]
    columns: Int[Array, " order"]
    places: Int[Array, " order"]  # of those columns among the selection's

    @property
    def same_class(self) -> Bool[Array, "order order"]:
        return self.classes[:, None] == self.classes


class Selection(NamedTuple):
    """Some columns, or all. Under L1 each class may use only a few of those: the `picks`, which
    are then laid out as if they were the columns of one class."""

    columns: Columns | None = None
    picks: Picks | None = None

    def of(self, v: Array) -> Array:
        """The chosen entries of values for each column, or for each parameter."""
        if self.picks is None:
            return v if self.columns is None else v[..., self.columns]
        classes, columns, _ = self.picks
        return v[columns] if v.ndim == 1 else v[classes, ..., columns].T[None]

    def design(self, block: Block) -> Design:
        """The block's chosen columns, before any picks."""
        return block.design if self.columns is None else block.design.restricted(self.columns)

    def n_lines(self, k: int) -> int:
        """In what `of` makes of k classes."""
        return k if self.picks is None else 1

    def widened(self, v: Array, k: int, m: int) -> Array:
        """The reverse of `of`, with zeros for the rest."""
        if self.columns is None and self.picks is None:
            return v
        wide = namespace(v).zeros((k, *v.shape[1:-1], m), v.dtype)
        if self.picks is None:
            return set_at(wide, (..., self.columns), v)
        return set_at(wide, (self.picks.classes, ..., self.picks.columns), v[0].T)


EVERYTHING = Selection()


def select(used: Mask, by_class: bool, padded: bool) -> Selection:
    """A selection that holds what is `used`. `padded` sizes let a device keep its program."""

    def places(mask: np.ndarray) -> np.ndarray:
        if not padded:
            return mask.nonzero()[0]
        count = 2 ** (int(mask.sum()) - 1).bit_length()
        return np.sort(np.argsort(~mask, kind="stable")[:count])

    wanted = used.any(axis=0)
    wanted[-1] = True
    columns, picks = places(wanted), None
    if by_class and len(used) > 1:
        own = used[:, columns].ravel()
        if 0 < len(chosen := places(own)) < MOST_PICKED_SHARE * len(own):
            classes, among = np.divmod(chosen, len(columns))
            picks = Picks(classes, columns[among], among)
    return Selection(columns if len(columns) < len(wanted) else None, picks)


def penalised_hessian(
    rows: Rows,
    problem: Problem,
    at: Probabilities,
    selection: Selection = EVERYTHING,
    bases: Bases | None = None,
    damping: Array | float = 0.0,
) -> Square:
    """In one pass. `bases` stand in for each class's own axes, and `damping` is added to L2."""
    hessian = rows.reduce(block_hessian, at, selection, bases, copies=True)
    hessian /= problem.total_weight
    return with_penalty(hessian, problem, selection, bases, damping)


def with_penalty(
    hessian: Square,
    problem: Problem,
    selection: Selection = EVERYTHING,
    bases: Bases | None = None,
    damping: Array | float = 0.0,
) -> Square:
    """The loss's Hessian is used up."""
    xp, k = namespace(hessian), selection.n_lines(len(problem.free))
    ridge = selection.of(problem.l2 + damping)
    if bases is None and problem.ties is None and (k == 1 or problem.l1 is not None):
        ridge = xp.broadcast_to(ridge, (k, ridge.shape[-1])).ravel() if k > 1 else ridge.ravel()
        return with_diagonal(hessian, diagonal_of(hessian) + ridge)
    hessian += _penalty_hessian(problem, ridge, selection, bases)
    return hessian


def block_hessian(
    block: Block, at: Probabilities, selection: Selection, bases: Bases | None
) -> Square:
    design, picks, p = selection.design(block), selection.picks, at(block)
    k, m = 1 if len(p) == 2 else len(p), design.n_columns

    def product(a: gram.Transposed, weight: Array, p: Array) -> Square:
        if weight.ndim > 1:  # fits side by side
            return gram.kronecker_gram(a, gram.row_hessians(p) * weight)
        if picks is None:
            return gram.loss_hessian(a if bases is None else bases @ a, p, weight)
        a = a[picks.places] if bases is None else bases[0] @ a[picks.places]
        return gram.picked_hessian(a, picks.classes, p, weight)

    order = k * m if picks is None else max(len(picks.places), m, k)
    width = order if block.weight.ndim == 1 else m * max(m // 2, 1)
    return gram.in_pieces(product, design, block.weight, width, p)


def _penalty_hessian(
    problem: Problem, ridge: Array, selection: Selection, bases: Bases | None
) -> Square:
    xp, k, m = namespace(problem.l2), selection.n_lines(len(problem.free)), ridge.shape[-1]
    axes = np.eye(m, dtype=ridge.dtype) if bases is None else bases
    roots = axes * xp.sqrt(ridge)[..., None, :]
    mix = np.eye(k, dtype=ridge.dtype)
    if k > 1 and problem.l1 is None:  # the penalty sees a step once it has been centred
        mix = mix - 1 / problem.present.sum(dtype=ridge.dtype)
    if bases is None and problem.ties is None:
        return (mix[:, None, :, None] * (roots * roots)[..., None, :]).reshape(k * m, -1)
    roots = xp.broadcast_to(roots, (k, m, m))
    if problem.ties is not None:
        ties = xp.broadcast_to(problem.ties, (len(problem.free), *problem.ties.shape))
        ties = selection.of(ties).swapaxes(1, 2)
        roots = xp.concatenate([roots, ties if bases is None else bases @ ties], axis=-1)
    flat = roots.reshape(k * m, -1)
    blocks = times_transposed(flat, flat)
    if selection.picks is not None:
        return blocks * selection.picks.same_class
    return (mix[:, None, :, None] * blocks.reshape(k, m, k, m)).reshape(k * m, -1)


class Factor(NamedTuple):
    """R, with R' R the inverse of the penalised Hessian over the parameters that move."""

    root: Square
    selection: Selection
    lost: Scalar  # about how many directions have their curvature lost in rounding

    def whiten(self, v: Theta) -> Float[Array, "*fits order 1"]:
        """R v."""
        v = self.selection.of(v)
        v = v if v.ndim == 2 else v.transpose(*range(1, v.ndim - 1), 0, -1)
        return self.root @ v.reshape(*v.shape[:-2], -1, 1).astype(self.root.dtype)

    def solve(self, v: Theta) -> Theta:
        if v.ndim == 2 and v.size == len(self.root) and self.selection.picks is None:
            flat = self.root @ v.ravel().astype(self.root.dtype) @ self.root
            return flat.reshape(v.shape).astype(v.dtype)
        flat = self.whiten(v).swapaxes(-1, -2) @ self.root
        return self.as_theta(flat[..., 0, :], v).astype(v.dtype)

    def as_theta(self, flat: Float[Array, "*fits order"], like: Array) -> Theta:
        v = flat.reshape(*flat.shape[:-1], self.selection.n_lines(len(like)), -1)
        v = v if v.ndim == 2 else v.transpose(-2, *range(v.ndim - 2), -1)
        return self.selection.widened(v, len(like), like.shape[-1])


def factorise(
    hessian: Square,
    moving: Bool[Array, "k chosen"],
    selection: Selection = EVERYTHING,
    bases: Bases | None = None,
    jitter: Scalar | None = None,
) -> Factor:
    root, lost = inverse_root(hessian, moving.ravel(), jitter)
    if bases is not None:
        k, m, _ = bases.shape
        root = (root.reshape(-1, k, m).swapaxes(0, 1) @ bases).swapaxes(0, 1).reshape(k * m, -1)
    return Factor(root, selection, lost)


def class_bases(factor: Factor, k: int) -> Bases:
    """Axes for each class in which its columns are nearly orthogonal.

    A Gram matrix squares the condition number. Built again in these axes, the Hessian keeps the
    digits that it lost the first time, as in the algorithm CholeskyQR2.
    """
    xp, m, own = namespace(factor.root), len(factor.root) // k, factor.root
    own = own if factor.selection.picks is None else own * factor.selection.picks.same_class
    blocks = xp.stack([own[c * m : (c + 1) * m, c * m : (c + 1) * m] for c in range(k)])
    is_set = (diagonal_of(blocks)[..., None] > 0) & (factor.lost < np.inf)
    return xp.where(is_set, blocks, np.eye(m, dtype=blocks.dtype))


def without_reference(problem: Problem, theta: Theta) -> Mask:
    """What Newton's equations are solved for.

    Moving all classes alike changes no probability. So in each column one class stands still: the
    commonest or, under L1, the nearest to zero.
    """
    xp, active = namespace(problem.prior), problem.active(theta)
    if len(theta) == 1:
        return active
    reference = problem.prior.argmax()
    if problem.l1 is not None:
        nearest = xp.where(problem.present, abs(theta), np.inf).argmin(axis=0)
        reference = xp.where(problem.l1 == 0, reference, nearest)
    return active & (np.arange(len(theta)).reshape(-1, *[1] * (theta.ndim - 1)) != reference)


def damped_for_lasso(
    hessian: Square, problem: Problem, selection: Selection
) -> tuple[Square, Array]:
    """The Hessian, which is used up, with damping for the proof; and that damping, as theta.

    L1 may keep columns active that depend on each other, and the step would follow rounding error
    along them. The damping is limited beside the penalty, which has to answer for it.
    """
    if problem.l1 is None:
        return hessian, 0.0
    curvature = diagonal_of(hessian).reshape(selection.n_lines(len(problem.free)), -1)
    little = max(DAMPING, LEAST_DAMPING_IN_EPS * eps_of(curvature)) * curvature
    most = (MOST_ROOT_DAMPING_IN_L1 * selection.of(problem.l1)) ** 2
    damping = namespace(hessian).minimum(little, most)
    damped = with_diagonal(hessian, (curvature + damping).ravel())
    return damped, selection.widened(damping, *problem.free.shape)
