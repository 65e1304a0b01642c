"""Many fits of the same rows under different weights, side by side."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Features, Matrix, Numbers
from jax_linclass.inputs.groups import numbered
from jax_linclass.inputs.hints import check_key, public
from jax_linclass.rows.block import Labelled
from jax_linclass.rows.weights import read_weights
from jax_linclass.runtime import meshes
from jax_linclass.runtime.compiling import compiled
from jax_linclass.runtime.profile import device_profile
from jax_linclass.runtime.tracing import has_tracer, to_host
from jax_linclass.runtime.trees import when
from jax_linclass.solver.many import Progress, fit_each
from jax_linclass.solver.result import Fit
from jax_linclass.solver.task import DEFAULT_MAX_ITER, Options, open_task

TINY_DRAWS = 2_000_000  # below which optimising their program takes longer than drawing them


@public
def fit_many(
    x: Features,
    y: Numbers,
    sample_weight: Numbers,
    l2: Numbers = 0.0,
    l1: Numbers = 0.0,
    offset: Numbers | None = None,
    n_classes: int | None = None,
    *,
    progress: Progress | None = None,
    bias: bool = True,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    mesh: Mesh | None = None,
    jit: bool | None = None,
) -> Fit:
    """One fit for each line of `sample_weight` (fits, n). The rest is as for `path`.

    Every field of the result has a leading axis. A fit that fails raises nothing and spoils no
    other: look at `status`. A class with no weight keeps its column, with probability zero.

    >>> x, y = [[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1]
    >>> fit_many(x, y, [[1, 1, 1, 1], [1, 0, 1, 0]], l2=0.1).status  # 4 is ONE_CLASS
    array([0, 4], dtype=int32)
    """
    weights = checks.as_numbers("sample_weight", sample_weight)
    batch, options = Batch(x, y, None, offset), Options(bias, tol, max_iter, mesh, jit)
    n_fits = len(weights) if weights.ndim else 1
    task = open_task(batch, n_classes, options, (weights, l2, l1), n_fits, resident=True)
    n = len(task.data.row_weights())
    if weights.ndim != 2 or weights.shape[1] != n or not len(weights):
        raise ValueError(f"sample_weight needs shape (fits, {n}), not {weights.shape}.")
    weights = weights if task.data.traced else np.asarray(weights)
    return fit_each(task, l2, l1, weights, Labelled, progress)


@public
def bootstrap(
    key: PRNGKeyArray,
    x: Features,
    y: Numbers,
    n_resamples: int = 1000,
    l2: Numbers = 0.0,
    l1: Numbers = 0.0,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
    n_classes: int | None = None,
    *,
    weights: str | None = None,
    groups: Numbers | None = None,
    progress: Progress | None = None,
    bias: bool = True,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    mesh: Mesh | None = None,
    jit: bool | None = None,
) -> Fit:
    """Fits to rows drawn with replacement, as from `fit_many`.

    `weights` says how to read `sample_weight`, as for `standard_errors`. Counts are resampled as
    the repeated rows that they stand for. A row of proportions, or one with a sampling weight, is
    drawn whole and keeps its weight. With `groups` (n,), whole groups are drawn, as rows that
    depend on each other need.

    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> fits = bootstrap(jax.random.key(0), x, x[:, 0] > 0, n_resamples=50, l2=0.1)
    >>> fits.params.w.shape, bool((fits.status == 0).all())
    ((50, 2, 1), True)
    """
    check_key(key)
    if not isinstance(n_resamples, int | np.integer) or n_resamples < 1:
        raise ValueError(f"n_resamples must be a whole number from 1 up, not {n_resamples}.")
    batch, options = Batch(x, y, sample_weight, offset), Options(bias, tol, max_iter, mesh, jit)
    task = open_task(batch, n_classes, options, (key, l2, l1), n_resamples, resident=True)
    data, weight = task.data, task.data.row_weights()
    first, reading = meshes.sum_before(data.mesh, len(weight)), read_weights(data, weights)
    n_draws, member = data.n_rows, np.arange(first, first + len(weight))
    if groups is not None:
        if has_tracer(groups) or meshes.spans_processes(data.mesh):
            raise ValueError("groups must not be traced, and needs all rows in one process.")
        member = numbered(groups, len(weight))
        if (n_draws := int(member.max()) + 1) < 2:
            raise ValueError("groups names only one group, so every resample would be the same.")

    def whole_rows(numbers: Int[Array, " fits"]) -> Float[Array, "fits n"]:
        if data.traced:
            counts = _counts(key, numbers, n_draws)
        else:
            tiny = n_resamples * n_draws < TINY_DRAWS
            draw = compiled(_counts, device_profile(), tiny, "n")
            counts = to_host(draw(key, numbers, n_draws))
        return counts[:, member] * weight

    def resample(numbers: Int[Array, " fits"]) -> Matrix:
        if groups is not None:
            return whole_rows(numbers)
        if data.traced:
            repeated = partial(jax.vmap(partial(_traced_repeats, key, weight)), numbers)
            return when(reading.has_repeats, repeated, whole_rows(numbers).astype(float))
        if not reading.has_repeats:
            return whole_rows(numbers)
        return np.array([_repeats(key, weight, number, data.mesh) for number in numbers], float)

    return fit_each(
        task,
        l2,
        l1,
        np.arange(n_resamples, dtype=np.int32),
        lambda numbers: Labelled(resample(numbers)),
        progress,
    )


def _repeats(key: PRNGKeyArray, counts: np.ndarray, number: int, mesh: Mesh | None) -> np.ndarray:
    """All processes agree on how many draws fall to each, and each then places its own."""
    seed, totals = [*jax.random.key_data(key).tolist(), number], meshes.gather(mesh, counts.sum())
    own = meshes.sum_before(mesh, 1)
    n_draws = np.random.default_rng(seed).multinomial(round(totals.sum()), totals / totals.sum())
    shares = counts / (counts.sum() or 1)
    return np.random.default_rng([*seed, own + 1]).multinomial(n_draws[own], shares)


def _traced_repeats(key: PRNGKeyArray, counts: Array, number: Array) -> Array:
    counts = jnp.asarray(counts, float)
    shares = counts / counts.sum()
    return jax.random.multinomial(jax.random.fold_in(key, number), counts.sum().round(), shares)


def _counts(key: PRNGKeyArray, numbers: Int[Array, " fits"], n: int) -> Int[Array, "fits n"]:
    def one(number: Array) -> Array:
        drawn = jax.random.randint(jax.random.fold_in(key, number), (n,), 0, n, jnp.int32)
        return jnp.zeros(n, jnp.int32).at[drawn].add(1)

    return jax.vmap(one)(numbers)
