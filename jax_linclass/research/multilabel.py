"""`fit_multilabel`: a logistic model for each of many labels, side by side."""

import numpy as np
from jax.sharding import Mesh

from jax_linclass.core.arrays import namespace
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Features, Matrix, Numbers
from jax_linclass.inputs.frames import column_names
from jax_linclass.inputs.hints import public
from jax_linclass.rows.block import Labelled
from jax_linclass.solver.many import Progress, fit_each
from jax_linclass.solver.result import Fit
from jax_linclass.solver.task import DEFAULT_MAX_ITER, Options, open_task


@public
def fit_multilabel(
    x: Features,
    y: Features,
    l2: Numbers = 0.0,
    l1: Numbers = 0.0,
    sample_weight: Numbers | None = None,
    *,
    progress: Progress | None = None,
    bias: bool = True,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    mesh: Mesh | None = None,
    jit: bool | None = None,
) -> Fit:
    """One logistic fit for each column of `y` (n, L), which may be sparse.

    A label is 0, 1, a probability, or NaN where it is not known. Each fit is what `fit` gives on
    the rows where its label is known, but x is checked and staged only once. As from `fit_many`,
    every field has a leading axis, and a fit that fails raises nothing: look at `status`.

    >>> x, y = [[0.0], [1.0], [2.0], [3.0]], [[0, 1], [1, 1], [0, np.nan], [1, 1]]
    >>> fits = fit_multilabel(x, y, l2=0.1)
    >>> fits.params.w.shape, fits.status.tolist()  # 4 is ONE_CLASS
    ((2, 1, 1), [0, 4])
    """
    x = x if column_names(x) else checks.as_matrix(x)
    labels = checks.as_label_matrix(y, n := np.shape(x)[0] if np.shape(x) else 0)
    # The rows are staged with labels that say nothing, and each lane brings its own.
    batch = Batch(x, np.full(n, 0.5), sample_weight)
    options = Options(bias, tol, max_iter, mesh, jit)
    task = open_task(batch, 2, options, (labels, l2, l1), labels.shape[1], resident=True)
    weight = task.data.row_weights()
    if len(weight) != n:
        raise ValueError("Across processes, each must pass its own rows of x and y.")

    def labelled(columns: Matrix) -> Labelled:
        some = (namespace(columns).asarray(labels) if task.data.traced else labels)[:, columns]
        some = checks.as_numbers("y", some).T.astype(float)
        known, xp = some == some, namespace(some)
        return Labelled(known * weight, xp.where(known, some, 0))

    return fit_each(task, l2, l1, np.arange(labels.shape[1]), labelled, progress, alike=False)
