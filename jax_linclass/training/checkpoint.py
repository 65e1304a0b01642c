"""Saving a run of `train` so that, killed and started again, it ends where it would have."""

import os
import zipfile
import zlib
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from scipy import sparse

from jax_linclass.core.model import Params
from jax_linclass.core.step import TrainState, train_step, widened
from jax_linclass.inputs.batch import Matrix
from jax_linclass.output.atomic import replacing
from jax_linclass.runtime.tracing import to_host
from jax_linclass.runtime.trees import item, stacked
from jax_linclass.training.watching import Best, Seen

T = TypeVar("T")

FORMAT_VERSION = 2
SIGNATURE_TOLERANCE = 1e-4  # since another machine may resume the run


class Progress(NamedTuple):
    state: TrainState
    # For each part trained on so far: its epoch, rows, loss, gradient error and last step.
    log: list[tuple]
    # That of the gradient function, and then the optimiser's for each part. Version 1 has none.
    signatures: list[float]
    seen: list[Seen]  # after each whole epoch
    best: Best | None


def fingerprint(values: Iterable[object]) -> int:
    """A checksum of the arrays that decide a run."""
    checksum = 0
    for leaf in (leaf for value in values for leaf in jax.tree.leaves(value)):
        for part in (leaf.data, leaf.indices, leaf.indptr) if sparse.issparse(leaf) else (leaf,):
            checksum = zlib.crc32(np.ascontiguousarray(_plain(part)).view(np.uint8).data, checksum)
    return checksum


def made_up(like: Params, seed: Array | int) -> Params:
    """Values between 1/2 and 3/2, the same on any machine."""

    def values(part: Array) -> Array:
        places = jnp.arange(part.size).reshape(part.shape)
        return (0.5 + (places * 37 + seed % 1009 * 61) % 101 / 101).astype(part.dtype)

    return jax.tree.map(values, like)


@partial(jax.jit, static_argnames="optimizer")
def rehearse(
    state: TrainState, last_step: int, optimizer: optax.GradientTransformation
) -> tuple[TrainState, Array]:
    """An optimiser cannot be saved, so it is known by how far it moves on made-up gradients.

    Returns the state at `last_step`, and a signature of the steps up to there.
    """
    zeros, calls = jax.tree.map(jnp.zeros_like, state.params), []

    def update(*args: object, **keywords: object) -> tuple:
        calls.append(optax.with_extra_args_support(optimizer).update(*args, **keywords))
        return calls[-1]

    def step(carry: tuple) -> tuple:
        state, signature = carry
        state = state._replace(params=made_up(zeros, 0))
        watched = optax.GradientTransformationExtraArgs(optimizer.init, update)
        moved = bowl_step(state, made_up(widened(zeros), state.step), watched)
        size = sum(jnp.mean(abs(part) + part / 2, dtype=jnp.float32) for part in calls[-1][0])
        return moved, signature + size * (1 + state.step % 7)

    return jax.lax.while_loop(lambda c: c[0].step < last_step, step, (state, jnp.float32(0)))


def bowl_step(
    state: TrainState, slope: Params, optimizer: optax.GradientTransformation, bowed: bool = True
) -> TrainState:
    """A step on an objective with this slope, which is a bowl or else the parameters' sum."""

    def height(point: Params, x: None, y: None) -> Array:
        if not bowed:
            return point.w.sum() + point.b.sum()
        w, b = (jnp.sum((p - q) * (g + (p - q) / 2)) for p, q, g in zip(point, state.params, slope))
        return 1 + w + b

    return train_step(state, None, None, optimizer, False, lambda *_: slope, height)[0]  # type: ignore[arg-type]


def save(path: str | os.PathLike, run: int, progress: Progress, sample: Seen) -> None:
    """A monitor is known by its `sample`: what it sees in made-up parameters."""
    state, log, signatures, seen, best = progress
    watched = jax.tree.leaves((stacked([sample, *seen]), best))
    with replacing(path) as file:
        np.savez(
            file,
            *map(_plain, jax.tree.leaves(state)),
            jax_linclass_checkpoint=FORMAT_VERSION,
            run=run,
            log=np.array(log, np.float64),
            signatures=np.array(signatures, np.float64),
            **{f"watched_{i}": _plain(leaf) for i, leaf in enumerate(watched)},  # type: ignore[arg-type]
        )


def resume(path: str | os.PathLike, run: int, fresh: Progress, sample: Seen) -> Progress:
    """The saved progress, or none if there is no file yet."""
    if not os.path.exists(path):
        return fresh
    try:
        with np.lib.npyio.NpzFile(open(path, "rb"), own_fid=True) as file:
            saved = dict(file)
        version = saved["jax_linclass_checkpoint"]
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise ValueError(f"{path} is not a whole checkpoint. Choose another path.") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} is from a newer jax_linclass. Upgrade to resume it.")
    if saved["run"] != run:
        raise _foreign(path, "other data, settings or starting state")

    def restored(prefix: str, like: T) -> T:
        leaves, structure = jax.tree.flatten(like)
        if sum(name.startswith(prefix) for name in saved) != len(leaves):
            raise _foreign(path, "another monitor")
        leaves = [_restored(saved[f"{prefix}{i}"], leaf) for i, leaf in enumerate(leaves)]
        return jax.tree.unflatten(structure, leaves)

    stack, best = restored("watched_", (sample, fresh.best))
    for now, before in zip(jax.tree.leaves(sample), jax.tree.leaves(item(stack, 0))):
        if now.shape != before.shape or not _alike(np.float64(before), np.float64(now)).all():
            raise _foreign(path, "another monitor")
    count = min(map(len, jax.tree.leaves(stack)), default=0)
    log, seen = [*map(tuple, saved["log"])], [to_host(item(stack, i)) for i in range(1, count)]
    return Progress(
        restored("arr_", fresh.state), log, list(saved.get("signatures", [])), seen, best
    )


def _alike(before: Matrix, now: Matrix) -> Matrix:
    return np.isclose(before, now, SIGNATURE_TOLERANCE, 0, equal_nan=True)


def check_signatures(path: str | os.PathLike, saved: list[float], found: list[float]) -> None:
    same = _alike(saved, found[: len(saved)])
    if not same.all():
        raise _foreign(
            path, "another optimiser or schedule" if same[0] else "another grad_fn or loss_fn"
        )


def _foreign(path: str | os.PathLike, difference: str) -> ValueError:
    return ValueError(
        f"{path} is the checkpoint of a run with {difference}. Delete it or choose another path."
    )


def _is_key(leaf: Matrix) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Matrix) -> np.ndarray:
    """NumPy's files know no random keys, and keep types such as bfloat16 as bare bytes."""
    values = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return values if values.dtype.isbuiltin != 2 else values.view(f"V{values.dtype.itemsize}")


def _restored(values: np.ndarray, like: Matrix) -> Array:
    if _is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(values), impl=jax.random.key_impl(like))
    return jnp.asarray(values.view(like.dtype) if values.dtype.kind == "V" else values)
