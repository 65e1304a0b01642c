"""The exact curvature at an optimum, in float64: the ground of standard errors and influence."""

from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from scipy import linalg, sparse

from jax_linclass.inputs.batch import Batch, Matrix
from jax_linclass.inputs.checks import as_params
from jax_linclass.rows.block import Block, Rows
from jax_linclass.rows.dataset import Dataset
from jax_linclass.rows.design import Explicit, Implicit
from jax_linclass.runtime.arrays import FLOAT64
from jax_linclass.solver import firth, gram
from jax_linclass.solver.coordinates import Coordinates
from jax_linclass.solver.hessian import EVERYTHING, block_hessian
from jax_linclass.solver.objective import (
    Probabilities,
    Problem,
    admissible,
    evaluate,
    pose,
    probabilities_at,
)
from jax_linclass.solver.precision import Precision
from jax_linclass.solver.result import ColumnsError, FirthFit, Fit, Status
from jax_linclass.solver.task import Options, open_task
from jax_linclass.solver.totals import add_up

MAX_PARAMETERS = 8192
MAX_INFLATION = 1e11  # of a variance by the other columns; beyond it rounding decides


class UnidentifiedError(ColumnsError):
    """Other weights would fit as well. `columns` lists the columns that are involved."""

    def __str__(self) -> str:
        return (
            f"The weights of columns [{self.listed()}] are not identified: those columns are "
            "constant or collinear. Drop the redundant ones, or add an L2 penalty."
        )


class Information(NamedTuple):
    """Sums over rows, not means, in the solver's shifted and scaled columns."""

    data: Dataset
    coordinates: Coordinates
    rows: Rows
    problem: Problem
    theta: Matrix  # (k, d + 1)
    inverse: np.ndarray  # (k (d + 1), k (d + 1)), of the penalised Hessian
    penalty_slope: Matrix  # (k, d + 1), for each unit of weight
    log_likelihood: float
    degrees_of_freedom: float
    firth: bool

    def dense_block(self, batch: Batch) -> Block:
        """Some of the user's rows, in the solver's columns."""
        x, *rest = batch
        dense = np.asarray(x.toarray() if sparse.issparse(x) else x, float) - self.data.shift
        y, weight, offset = (part if part is None else np.asarray(part, float) for part in rest)
        design = Explicit(Implicit(dense, 1 / self.coordinates.scale).dense())
        return Block(design, y, np.ones(len(dense)) if weight is None else weight, offset)


def as_fitted(result: Matrix, batch: Batch) -> tuple[Fit, Batch]:
    """A fitted estimator stands for its `Fit`, and its labels and class weights for the rows'."""
    if hasattr(result, "_as_fitted"):
        return result._as_fitted(batch)
    if not isinstance(result, Fit) or np.ndim(result.status):
        raise ValueError(
            "result must be one Fit, as fit returns it, or a model from jax_linclass.estimator."
        )
    return result, batch


def check_size(n_parameters: int) -> None:
    if n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"The model has {n_parameters:,} parameters, and the exact Hessian is limited to "
            f"{MAX_PARAMETERS:,}. Use bootstrap, or differentiate through fit."
        )


def information(result: Fit, batch: Batch, mesh: Mesh | None) -> Information:
    k = len(result.params.b)
    task = open_task(batch, max(k, 2), Options(bool(result.bias), mesh=mesh), result)
    if task.data.traced:
        raise ValueError("Standard errors and influence work only outside jit, vmap and grad.")
    if result.status != Status.CONVERGED:
        raise ValueError(f"This fit is not at an optimum. {Status(int(result.status)).message}")
    params = as_params(result.params, task.data.n_features)
    check_size(params.w.size + k)
    l2, l1 = task.penalties(result.l2, result.l1)
    with task.working():
        rows = task.rows(Precision(FLOAT64))
        problem = pose(add_up(task.data), task.coordinates, l2, l1, task.bias, FLOAT64)
        theta = admissible(problem, task.coordinates.theta(task.checked(params)))
        _, objective, gradient, _ = point = evaluate(rows, problem, theta)
        at = probabilities_at(point)
        hessian = rows.reduce(block_hessian, at, EVERYTHING, None, copies=True)
        penalty = np.sum(problem.l2 * theta * theta / 2 + problem.l1 * np.abs(theta))
        log_likelihood, expected = problem.total_weight * (penalty - objective), result.objective
        if is_firth := isinstance(result, FirthFit):
            problem = problem._replace(l1=None)
            (_, objective, gradient, _), factor = firth.penalised(rows, problem, theta)
            expected = objective  # the gradient alone tells whether this is the fit's data
            roots = firth.roots_of(factor, problem)
            hessian = rows.reduce(_block_augmented, at, roots, copies=True)

    total, l2, l1 = problem.total_weight, problem.l2, 0 if problem.l1 is None else problem.l1
    inverse = inverse_information(hessian, problem, theta, task.data.names)
    slope = (gradient + l1 * np.sign(theta)).ravel()
    remaining = total * slope @ inverse @ slope / 2
    if not max(abs(objective - expected), remaining) <= 1e-4 * abs(objective) + 2 * result.gap:
        raise ValueError(
            "result is not the optimum of this data. Pass the same x, y, sample_weight and offset "
            "as to fit."
        )
    return Information(
        task.data_in(FLOAT64),
        task.coordinates,
        rows,
        problem,
        theta,
        inverse,
        penalty_slope=l2 * theta + l1 * np.sign(theta),
        log_likelihood=float(log_likelihood),
        degrees_of_freedom=float(np.vdot(inverse, hessian)),
        firth=is_firth,
    )


def _block_augmented(block: Block, at: Probabilities, roots: Matrix) -> Matrix:
    """Firth's fit is the plain one to rows that have gained their leverage in weight, shared among
    the classes. Its errors are from their information, as in logistf."""

    def product(a: gram.Transposed, weight: Matrix, p: Matrix) -> Matrix:
        variances, with_mean = firth.logit_moments(roots, a, p)
        leverage = (p[-len(roots) :] * (variances - with_mean)).sum(axis=0)
        return gram.loss_hessian(a, p, weight * (1 + leverage * len(p) / (2 * len(p) - 2)))

    return gram.in_pieces(product, block.design, block.weight, roots[..., 0].size, at(block))


def inverse_information(
    hessian: np.ndarray, problem: Problem, theta: Matrix, names: list[str] | None
) -> np.ndarray:
    """From the sum of the rows' Hessians: over the free parameters, and zero for the rest."""
    (k, order), free = theta.shape, problem.active(theta)
    ridge = np.tile(problem.total_weight * problem.l2, k)
    smooth = True if problem.l1 is None else problem.l1 == 0
    kept = np.flatnonzero(free)
    column, matrix = kept % order, hessian[np.ix_(kept, kept)]
    matrix[np.diag_indices_from(matrix)] += ridge[kept]
    if k > 1:
        # Moving all classes alike changes nothing, and no result has a part in that direction.
        for shared in np.flatnonzero(smooth & free.any(axis=0)):
            places = np.flatnonzero(column == shared)
            matrix[np.ix_(places, places)] += matrix[places, places].min()
    size = np.sqrt(np.diag(matrix))
    unit = 1 / np.where(size > 0, size, 1)
    matrix *= unit * unit[:, None]
    matrix[np.diag_indices_from(matrix)] += 1e-14
    inverted = linalg.lu_solve(linalg.lu_factor(matrix), np.eye(len(kept)), overwrite_b=True)
    inflated = ~(np.abs(np.diag(inverted)) < MAX_INFLATION)
    if inflated.any():
        raise UnidentifiedError(sorted(set(column[inflated].tolist()) - {order - 1}), names)
    inverse = np.zeros_like(hessian)
    inverse[np.ix_(kept, kept)] = inverted * unit * unit[:, None]
    return inverse
