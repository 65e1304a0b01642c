"""`fit_firth`: finite, nearly unbiased estimates from small or separated samples."""

import numpy as np
from jax.sharding import Mesh

from jax_linclass.inference.information import check_size, inverse_information
from jax_linclass.inputs.batch import Batch, Features, Numbers, Source
from jax_linclass.inputs.hints import public
from jax_linclass.runtime.arrays import FLOAT64
from jax_linclass.solver import firth
from jax_linclass.solver.hessian import EVERYTHING, block_hessian, without_reference
from jax_linclass.solver.objective import base_rates, evaluate, pose, probabilities_at
from jax_linclass.solver.optimum import Outcome, proved
from jax_linclass.solver.precision import Precision
from jax_linclass.solver.result import FirthFit, Status, make_fit, with_names
from jax_linclass.solver.solve import Start
from jax_linclass.solver.task import DEFAULT_MAX_ITER, Options, open_task
from jax_linclass.solver.totals import add_up

GOAL, ENOUGH = 1e-16, 1e-8  # in the log likelihood


@public
def fit_firth(
    x: Features | Source,
    y: Numbers | None = None,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
    n_classes: int | None = None,
    *,
    bias: bool = True,
    max_iter: int = DEFAULT_MAX_ITER,
    mesh: Mesh | None = None,
) -> FirthFit:
    """Firth's fit of two classes or more, which has no penalty to choose and is always finite.

    It maximises the log likelihood plus half the log determinant of the information. `summary`
    gives it profile intervals and penalised likelihood-ratio p-values. Weights count rows. The
    other arguments are those of `fit`, but this works only outside jit and vmap.

    That objective is not convex, and near separation it often has several local optima. This
    returns the best that it finds from up to 17 starts. So here `gap` is no proved bound: it is
    Newton's estimate of the distance to that optimum, and says nothing of any other.

    >>> x, y = [[0.0], [0.0], [1.0], [1.0]], [0, 0, 1, 1]  # separated
    >>> np.exp(fit_firth(x, y).params.w).round(4)  # as if each cell had half a row more
    array([[25.]])
    """
    options = Options(bias, None, max_iter, mesh, None)
    task = open_task(Batch(x, y, sample_weight, offset), n_classes, options)
    if task.data.traced:
        raise ValueError("fit_firth works only outside jit, vmap and grad.")
    check_size(task.data.k * (task.data.n_features + 1))
    with task.working():
        rows, totals = task.rows(Precision(FLOAT64)), add_up(task.data)
        problem = pose(totals, task.coordinates, 0.0, None, task.bias, FLOAT64)
        if np.count_nonzero(problem.prior) < 2:
            raise ValueError(Status.ONE_CLASS.message)
        theta, total = base_rates(problem, totals), problem.total_weight
        at = probabilities_at(evaluate(rows, problem, theta))
        curvature = rows.reduce(block_hessian, at, EVERYTHING, None, copies=True)
        inverse_information(curvature, problem, theta, task.data.names)  # which raises if singular
        (point, _), decrement, n_iter = firth.lowest(rows, problem, theta, GOAL / total, max_iter)

    failure = Status.ITERATION_LIMIT if n_iter >= max_iter else Status.STALLED
    arrived = decrement * total < ENOUGH and np.isfinite(point.objective)
    status = Status.CONVERGED if arrived else failure
    params = task.coordinates.params(problem.centred(point.theta), problem.present[:, 0])
    # The determinant is that in the user's units.
    log_scale = np.log(task.coordinates.scale) @ without_reference(problem, theta)[:, :-1].sum(0)
    objective, zero = point.objective - log_scale / total, np.float64(0)
    fit = FirthFit(*make_fit(params, objective, decrement, status, n_iter, zero, zero, task.bias))
    proved(task, Outcome(fit, Start()))
    return with_names(fit, task.data.names)  # type: ignore[return-value]
