"""`fit_multilabel`: a logistic model for each of many labels, side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from jax_linclass.core.arrays import namespace
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Features, Matrix, Numbers
from jax_linclass.inputs.frames import column_names
from jax_linclass.inputs.hints import public
from jax_linclass.rows.block import Labelled
from jax_linclass.runtime.trees import item
from jax_linclass.solver.extrapolation import Penalties
from jax_linclass.solver.many import Progress, path_each
from jax_linclass.solver.result import Fit
from jax_linclass.solver.task import DEFAULT_MAX_ITER, Options, Task, open_task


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
    options = Options(bias, tol, max_iter, mesh, jit)
    labels = open_labels(Batch(x, y, sample_weight), None, options, (l2, l1), 1)
    return item(labels.paths([labels.task.penalties(l2, l1)], progress=progress), 0)


class Labels(NamedTuple):
    """A task whose rows have many labels."""

    task: Task
    matrix: Matrix  # (n, L)

    def lines(self, columns: Matrix, weight: Matrix = None) -> Labelled:
        """Of some labels, (columns, n). `weight` replaces the rows' own."""
        matrix = namespace(columns).asarray(self.matrix) if self.task.data.traced else self.matrix
        some = checks.as_numbers("y", matrix[:, columns]).T.astype(float)
        known, weight = some == some, self.task.data.row_weights() if weight is None else weight
        return Labelled(known * weight, namespace(some).where(known, some, 0))

    def paths(
        self,
        penalties: Sequence[Penalties],
        weight: Matrix = None,
        columns: Matrix = None,
        progress: Progress | None = None,
    ) -> Fit:
        """(penalties, labels), for all labels or for some `columns`."""
        columns = np.arange(self.matrix.shape[1]) if columns is None else columns
        return path_each(
            self.task, penalties, columns, lambda some: self.lines(some, weight), progress, False
        )


def open_labels(
    batch: Batch, n_classes: int | None, options: Options, others: object, n_points: int
) -> Labels:
    """As `open_task`, with a label matrix as y."""
    if batch.y is None or batch.offset is not None or n_classes not in (None, 2):
        raise ValueError("Many labels need x and y as arrays, and take no offset or n_classes.")
    x = batch.x if column_names(batch.x) else checks.as_matrix(batch.x)
    if len(x.shape) != 2:
        checks.check_two_axes(x)
    matrix = checks.as_label_matrix(batch.y, n := x.shape[0])
    # The rows are staged with labels that say nothing, and each fit brings its own.
    batch, n_fits = Batch(x, np.full(n, 0.5), batch.sample_weight), matrix.shape[1] * n_points
    task = open_task(batch, 2, options, (matrix, others), n_fits, resident=True)
    if len(task.data.row_weights()) != n:
        raise ValueError("Across processes, each must pass its own rows of x and y.")
    return Labels(task, matrix)
