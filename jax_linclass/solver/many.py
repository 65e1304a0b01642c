"""Many weightings or labellings of one task: side by side where that pays, and else one by one."""

from collections.abc import Callable

import jax
import numpy as np

from jax_linclass.core import losses
from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix, Numbers
from jax_linclass.rows.block import Labelled
from jax_linclass.runtime.arrays import FLOAT32, FLOAT64
from jax_linclass.runtime.meshes import spans_processes
from jax_linclass.runtime.threads import in_threads, n_threads, own_threads
from jax_linclass.runtime.trees import item, stacked
from jax_linclass.solver.hessian import MAX_ORDER
from jax_linclass.solver.objective import admissible, base_rates, pose
from jax_linclass.solver.optimum import COLD, narrowed, optimum
from jax_linclass.solver.precision import Precision
from jax_linclass.solver.result import Fit, Status, make_fit, with_names
from jax_linclass.solver.rounding import with_rounding
from jax_linclass.solver.side_by_side import newton_side_by_side
from jax_linclass.solver.solve import Start
from jax_linclass.solver.task import Task
from jax_linclass.solver.totals import add_up

Progress = Callable[[int, int], None]  # fits done, fits in all

SHARED_SECONDS = 5e-4  # a Hessian that costs more on a CPU is better bought by the eager loop
BATCHED_FACTORS = 3  # what a factor costs in a batch, where NumPy inverts by LU
THREADED_SECONDS = 1e-3  # a pass that costs less is mostly Python, which threads cannot share
ENTRIES_PER_LOGIT, ENTRIES_PER_PAIR = 8, 4


def fit_each(
    task: Task,
    l2: Numbers,
    l1: Numbers,
    items: Matrix,
    lines_of: Callable[[Matrix], Labelled],
    progress: Progress | None,
    alike: bool = True,
) -> Fit:
    """One fit per item. `lines_of` turns some items into their weights and labels (items, n).

    Fits that are `alike` start from the optimum on the whole data.
    """
    (l2, l1), costs = task.penalties(l2, l1), task.costs(task.widest)
    order = costs.k * costs.m
    entries = costs.k * (ENTRIES_PER_LOGIT + costs.k) * costs.n + ENTRIES_PER_PAIR * order**2
    width = int(np.clip(costs.profile.batch_entries // entries, 1, len(items)))
    if task.data.traced:

        def traced(one: Matrix) -> Fit:
            return optimum(task, l2, l1, COLD, item(lines_of(one[None]), 0)).fit

        return jax.lax.map(traced, items, batch_size=width)

    passes = costs.grams(costs.n, order) + costs.factors(order, BATCHED_FACTORS)
    cheap = passes * costs.pass_seconds < SHARED_SECONDS
    together = (cheap or not costs.profile.cached) and order <= MAX_ORDER and not l1.any()
    together = together and not spans_processes(task.data.mesh)
    threaded = task.data.on_numpy and (together or costs.pass_seconds > THREADED_SECONDS)
    width, warm, parts = width if together else 1, COLD, []

    def one_by_one(lines: Labelled, fits: Fit | None = None) -> list[Fit]:
        return [
            optimum(task, l2, l1, warm, item(lines, place)).fit
            if fits is None or fits.status[place] != Status.CONVERGED
            else item(fits, place)
            for place in range(len(lines.weight))
        ]

    def some(lines: Labelled) -> Fit:
        with np.errstate(all="ignore"):
            fits = _side_by_side(task, l2, l1, warm, lines) if together else None
        return (
            fits if fits is not None and not fits.status.any() else stacked(one_by_one(lines, fits))
        )

    with own_threads(), np.errstate(all="ignore"):
        if alike and (whole := optimum(task, l2, l1)).fit.status == Status.CONVERGED:
            warm = whole.warm
        task.rows(task.own_precision)  # which raises for a bad value in x
        size = width * (n_threads() if threaded else 1)
        for start in range(0, len(items), size):
            places = np.arange(start, min(start + size, len(items)))
            # Full batches, so that a device keeps its programs.
            lines = lines_of(items[places if task.data.on_numpy else np.resize(places, size)])
            ends = range(0, len(lines.weight), width)
            shares = [jax.tree.map(lambda a, i=i: a[i : i + width], lines) for i in ends]
            parts += in_threads(some, shares)
            if progress is not None:
                progress(int(places[-1]) + 1, len(items))
    fits = jax.tree.map(lambda *fields: np.concatenate(fields)[: len(items)], *parts)
    return with_names(fits, task.data.names)


def _side_by_side(task: Task, l2: Matrix, l1: Matrix, warm: Start, lines: Labelled) -> Fit:
    """Any fit that is not CONVERGED is still to be made."""
    data, weight = task.data, np.asarray(lines.weight, FLOAT64)
    dtype = FLOAT64 if data.profile.has_float64 else FLOAT32
    totals = add_up(data)
    problem = pose(totals, task.coordinates, l2, None, task.bias, dtype)
    labels = np.asarray(next(data.chunks()).y, float) if lines.y is None else lines.y.T[..., None]
    targets = (
        labels.T if lines.y is not None else losses.targets(labels, np.zeros((data.k, 1)))[:, None]
    )
    shares = (losses.class_shares(targets) * weight).sum(axis=-1) / weight.sum(axis=-1)
    sound = ((shares > 0) == (problem.prior[:, None] > 0)).all(axis=0) & (weight.min(axis=1) >= 0)

    start = base_rates(problem, totals)
    if warm.params is not None:
        start = admissible(problem, task.coordinates.theta(warm.params).astype(dtype))
    theta = np.repeat(start[:, None], len(weight), axis=1)
    if lines.y is not None and task.bias:
        theta[0, :, -1] = np.nan_to_num(np.log(shares[1] / shares[0]), posinf=0, neginf=0)
    weight = np.where(sound[:, None], weight / weight.mean(axis=1, keepdims=True), 1)
    problem = problem._replace(total_weight=dtype.type(data.n_rows), heaviest=weight.max())
    rows = task.rows(Precision(dtype), Labelled(weight.T, None if lines.y is None else labels))
    measures = data.dtype == FLOAT32 or dtype == FLOAT32
    point, proof, n_iter = newton_side_by_side(
        rows, problem, theta, task.tol, task.max_iter, measures
    )

    gap = with_rounding(proof.gap, proof.sensitivity, float(np.finfo(dtype).eps))
    proved = sound & (gap <= task.tol * point.objective) & (dtype >= data.dtype)
    theta = point.theta.swapaxes(0, 1).astype(FLOAT64)
    params: Params = task.coordinates.params(theta, problem.present[:, 0])
    status = np.where(proved, Status.CONVERGED, Status.STALLED)
    fits = make_fit(
        params, point.objective, gap, status, np.full(len(gap), n_iter), l2, l1, task.bias
    )
    return fits if data.dtype == FLOAT64 else narrowed(fits, theta, problem, proof, task.tol)
