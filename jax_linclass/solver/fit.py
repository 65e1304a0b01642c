"""`fit`: the optimum, with no solver to choose, from columns in any units."""

from collections.abc import Callable

from jax.sharding import Mesh

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Batch, Features, Numbers, Source
from jax_linclass.inputs.hints import public
from jax_linclass.solver.optimum import optimum, proved
from jax_linclass.solver.result import Fit, with_names
from jax_linclass.solver.solve import Start
from jax_linclass.solver.task import DEFAULT_MAX_ITER, Options, open_task


@public
def fit(
    x: Features | Source,
    y: Numbers | None = None,
    l2: Numbers = 0.0,
    l1: Numbers = 0.0,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
    n_classes: int | None = None,
    *,
    bias: bool = True,
    init: Params | None = None,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    mesh: Mesh | None = None,
    jit: bool | None = None,
    progress: Callable[[int, float, float], None] | None = None,
) -> Fit:
    """Minimise the weighted mean cross-entropy + l2/2 * sum(w**2) + l1 * sum(|w|).

    It works under jit and vmap, given `n_classes`, and `jax.grad` differentiates the optimum.

    Args:
        x: (n, d), dense, SciPy sparse, BCOO or memory-mapped. Or, with no `y`, a source of batches
            `(x, y[, sample_weight[, offset]])` that can be read many times.
        y: class indices (n,), probabilities of class 1 (n,), or one-hot or soft labels (n, K).
        l2, l1: () or (d,), in the units of x. The bias is never penalised.
        sample_weight: (n,). Whole weights equal repeated rows.
        offset: (n,) or (n, k), added to the logits.
        n_classes: K, if some class has no rows or the labels are traced.
        bias: whether to fit `b`.
        init: parameters to start from.
        tol: the `gap` to prove, relative to the objective. It is 1e-7 by default, or 1e-5 under a
            trace that has only float32.
        max_iter: the most steps to take.
        mesh: devices to share the rows among. Across processes, each passes its own rows.
        jit: True compiles the passes over x with XLA, and False makes them on NumPy. By default,
            they are compiled only for a mesh, or for an accelerator that would repay it.
        progress: outside a trace, called at each step with the iteration, the objective and the
            last bound on the gap, which is infinite until the end is near.

    Raises:
        ValueError: for invalid input. Under a trace, failures come back in `status` instead.
        SeparationError: if there is no optimum.
        ConvergenceError: if the solver stopped short of it.

    >>> result = fit([[0.0], [0.0], [0.0], [1.0], [1.0], [1.0]], [0, 0, 1, 0, 1, 1])
    >>> result.params.w.round(4), result.params.b.round(4)  # log 4 and log 1/2
    (array([[1.3863]]), array([-0.6931]))
    """

    def report(step: Fit) -> None:
        assert progress is not None
        progress(int(step.n_iter), float(step.objective), float(step.gap))

    batch, options = Batch(x, y, sample_weight, offset), Options(bias, tol, max_iter, mesh, jit)
    task = open_task(batch, n_classes, options, (l2, l1, init))
    outcome = optimum(task, l2, l1, Start(init), report=None if progress is None else report)
    return with_names(proved(task, outcome), task.data.names)
