"""Grids of penalties: the user's own, or one that suits the data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_linclass.data import checks
from jax_linclass.data.rows import Block, Rows
from jax_linclass.data.tracing import exact_arithmetic, has_tracer
from jax_linclass.solver.fitter import Fitter
from jax_linclass.solver.problem import evaluate, starting_point
from jax_linclass.solver.result import Status
from jax_linclass.solver.solve import Request

N_POINTS = 20
HUGE_PENALTY = 1e30


class Grid(NamedTuple):
    l2: Any  # (points,) or (points, d)
    l1: Any


def make_grid(fitter: Fitter, l2: Any, l1: Any) -> Grid:
    """A number stands at every point. "auto" is a grid from no effect down to little penalty."""
    penalties = {"l2": "auto" if l2 is None and l1 is None else l2, "l1": l1}
    for name, value in penalties.items():
        if isinstance(value, str):
            if value != "auto" or fitter.data.traced:
                raise ValueError(f'{name} must be a grid or, outside jit and vmap, "auto".')
            value = _automatic(fitter, name)
        value = checks.as_numbers(name, 0.0 if value is None else value)
        value = value if has_tracer(value) else np.asarray(value, np.float64)
        penalties[name] = value.reshape(1) if value.ndim == 0 else value
    lengths = {len(value) for value in penalties.values()}
    if 0 in lengths or len(lengths - {1}) > 1:
        raise ValueError("The grids of l2 and l1 must have one length, and not be empty.")
    grid = Grid(*(value.repeat(max(lengths) // len(value), axis=0) for value in penalties.values()))
    for point in zip(*grid):
        fitter.penalties(*point)
    return grid


def _automatic(fitter: Fitter, name: str) -> np.ndarray:
    data, one = fitter.data, np.ones(())
    dtype = fitter.precision(one, one)
    # Beside an offset, the bias of the empty model is not the base rate.
    has_offset = name == "l1" and next(data.chunks()).offset is not None
    empty = fitter.fit(0.0, HUGE_PENALTY).params if has_offset else None
    with exact_arithmetic(dtype == np.float64):
        survey = _survey if data.streamed else jax.jit(_survey)
        found = survey(fitter.rows(dtype), fitter.request(one, one, empty, dtype))
        valid, slopes, spread, scale = (np.asarray(part, np.float64) for part in found)
    if not valid:
        data.find_bad_value()
        raise ValueError(Status.INVALID_INPUT.message)
    variance = np.maximum(spread, 0) * scale**2
    if not variance.any():
        return np.geomspace(1, 1e-4, N_POINTS)
    # One column in huge units must not lift the whole grid above what the others need.
    typical = np.median(variance[variance > 0])
    if name == "l2":
        low = min(variance.sum(), 100 * typical * len(variance)) / (1e4 * data.n_rows)
        return np.geomspace(variance.sum(), low, N_POINTS)
    high = 1.001 * slopes.max() or 1.0
    ratio = 1e-3 if data.n_rows > data.n_features else 1e-2
    ratio *= min(1, 30 * np.sqrt(typical / max(variance[slopes.argmax()], typical)))
    return np.geomspace(high, high * ratio, N_POINTS)


def _survey(rows: Rows, request: Request) -> tuple:
    """Validity; then per column the least L1 that keeps it at zero, its variance, and its unit."""
    problem = request.problem(rows)
    _, gradient = evaluate(rows, problem, starting_point(problem, request.guess))
    scale = problem.scale[:-1]
    first, second = rows.reduce(_block_moments, scale, grain="block") / problem.total_weight
    return problem.valid, jnp.abs(gradient[:, :-1]).max(axis=0), second - first**2, scale


def _block_moments(block: Block, scale: jax.Array) -> jax.Array:
    x, weight = block.x * (1 / scale), block.weight[None]
    return jnp.concatenate([weight @ x, weight @ x**2])
