"""Many weightings or labellings of one task: together where that pays, and else one by one."""

from collections.abc import Callable, Sequence
from typing import Literal

import jax
import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix, Numbers
from jax_linclass.rows.block import Labelled
from jax_linclass.runtime.meshes import spans_processes
from jax_linclass.runtime.threads import in_threads, n_threads, own_threads
from jax_linclass.runtime.trees import item, stacked
from jax_linclass.solver.extrapolation import Penalties, next_start
from jax_linclass.solver.hessian import MAX_ORDER
from jax_linclass.solver.optimum import COLD, optimum
from jax_linclass.solver.preconditioners.blocks import MOST_ENTRIES
from jax_linclass.solver.result import Fit, Status, with_names
from jax_linclass.solver.shared_passes import FEWEST_FITS
from jax_linclass.solver.solve import Start
from jax_linclass.solver.task import Task
from jax_linclass.solver.together import fit_together

Progress = Callable[[int, int], None]  # fits done, fits in all
Way = Literal["newton", "lbfgs", "one by one"]

SHARED_SECONDS = 5e-4  # a Hessian that costs more on a CPU is better bought as it pays
BATCHED_FACTORS = 3  # what a factor costs in a batch, where NumPy inverts by LU
THREADED_SECONDS = 1e-3  # a pass that costs less is mostly Python, which threads cannot share
ENTRIES_PER_LOGIT, ENTRIES_PER_PAIR = 8, 4
MOST_SHARING, MOST_SHARED_LOGITS = 32, 2**23  # in one pass
# With fewer columns a pass is mostly exponentials, and with fewer rows a fit is mostly its own
# Hessians. Neither can be shared.
FEWEST_SHARED_COLUMNS, FEWEST_ROWS_PER_COLUMN = 48, 10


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
    return item(path_each(task, [task.penalties(l2, l1)], items, lines_of, progress, alike), 0)


def path_each(
    task: Task,
    penalties: Sequence[Penalties],
    items: Matrix,
    lines_of: Callable[[Matrix], Labelled],
    progress: Progress | None,
    alike: bool,
) -> Fit:
    """The same at each of some penalties in turn, with the leading axes (penalties, items)."""
    costs = task.costs(task.widest)
    order = costs.k * costs.m
    entries = costs.k * (ENTRIES_PER_LOGIT + costs.k) * costs.n + ENTRIES_PER_PAIR * order**2
    width = int(np.clip(costs.profile.batch_entries // entries, 1, len(items)))
    if task.data.traced:

        def at(pair: Penalties) -> Fit:
            def one(own: Matrix) -> Fit:
                return optimum(task, *pair, COLD, item(lines_of(own[None]), 0)).fit

            return jax.lax.map(one, items, batch_size=width)

        return stacked(map(at, penalties))

    way, warm, parts = _choose_way(task, penalties, len(items)), COLD, []
    if way != "newton":
        width = _sharing_width(task, len(items)) if way == "lbfgs" else 1
    alone = way == "one by one" and costs.pass_seconds > THREADED_SECONDS
    size = width * (n_threads() if task.data.on_numpy and (way == "newton" or alone) else 1)
    with own_threads(), np.errstate(all="ignore"):
        if alike and (whole := optimum(task, *penalties[0])).fit.status == Status.CONVERGED:
            warm = whole.warm
        task.rows(task.own_precision)  # which raises for a bad value in x
        for start in range(0, len(items), size):
            places = np.arange(start, min(start + size, len(items)))
            # Full batches, so that a device keeps its programs.
            lines = lines_of(items[places if task.data.on_numpy else np.resize(places, size)])
            ends = range(0, len(lines.weight), width)
            shares = [jax.tree.map(lambda a, i=i: a[i : i + width], lines) for i in ends]
            parts += in_threads(lambda some: _paths(task, penalties, some, warm, way), shares)
            if progress is not None:
                progress((int(places[-1]) + 1) * len(penalties), len(items) * len(penalties))
    fits = jax.tree.map(lambda *fields: np.concatenate(fields, axis=1)[:, : len(items)], *parts)
    return with_names(fits, task.data.names)


def _choose_way(task: Task, penalties: Sequence[Penalties], n_items: int) -> Way:
    data, costs = task.data, task.costs(task.widest)
    order = costs.k * costs.m
    if any(l1.any() for _, l1 in penalties) or spans_processes(data.mesh):
        return "one by one"
    passes = costs.grams(costs.n, order) + costs.factors(order, BATCHED_FACTORS)
    cheap = passes * costs.pass_seconds < SHARED_SECONDS
    if (cheap or not costs.profile.cached) and order <= MAX_ORDER:
        return "newton"
    tall = FEWEST_SHARED_COLUMNS <= costs.m <= costs.n / FEWEST_ROWS_PER_COLUMN
    tall = tall and data.on_numpy and data.entries_per_row is None
    ridge = data.k == 1 and all(l2.all() for l2, _ in penalties)
    enough = _sharing_width(task, n_items) >= FEWEST_FITS
    return "lbfgs" if tall and ridge and enough else "one by one"


def _sharing_width(task: Task, n_items: int) -> int:
    """The same for every batch, or nearly, and few enough for a block each if that allows some."""
    most = min(MOST_SHARING, max(MOST_SHARED_LOGITS // task.data.n_rows, 1))
    if (with_blocks := MOST_ENTRIES // (task.data.n_features + 1) ** 2) >= 2 * FEWEST_FITS:
        most = min(most, with_blocks)
    return -(-n_items // -(-n_items // most))


def _paths(
    task: Task, penalties: Sequence[Penalties], lines: Labelled, warm: Start, way: Way
) -> Fit:
    """Of a few fits. What cannot be proved together is finished alone."""
    count, bought = len(lines.weight), None
    own = [item(lines, place) for place in range(count)] if way == "one by one" else []
    way = "one by one" if way == "lbfgs" and count < FEWEST_FITS else way
    starts = [warm] * count
    found: list[Fit] = []
    for done, (l2, l1) in enumerate(penalties):
        guess: Params | None = None
        if found:
            guess = next_start([fits.params for fits in found[-2:]], penalties[: done + 1])
        fits = None
        if way != "one by one":
            start = warm.params if guess is None else guess
            fits, bought = fit_together(task, l2, l1, start, lines, way == "newton", bought)
        if fits is None or fits.status.any():
            each = []
            for place in range(count):
                if fits is not None and fits.status[place] == Status.CONVERGED:
                    each.append(item(fits, place))
                    continue
                if way == "lbfgs" and fits is not None:  # which has come most of the way
                    starts[place] = Start(item(fits.params, place))
                elif guess is not None:
                    starts[place] = starts[place]._replace(params=item(guess, place))
                weights = own[place] if own else item(lines, place)
                fit, starts[place], _ = optimum(task, l2, l1, starts[place], weights)
                each.append(fit)
            fits = stacked(each)
        found.append(fits)
    return stacked(found)
