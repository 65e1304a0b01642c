"""Saving a run of `train` so that, killed and started again, it ends where it would have."""

import os
import zipfile
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jax_linclass.core.descent import TrainState
from jax_linclass.data.atomic import replacing

FORMAT_VERSION = 1


class Progress(NamedTuple):
    state: TrainState
    # For each part trained on so far: its epoch, rows, loss, gradient error and last step.
    log: list[tuple]


def fingerprint(values: Iterable[Any]) -> int:
    """A checksum of the arrays that decide a run."""
    checksum = 0
    for leaf in (leaf for value in values for leaf in jax.tree.leaves(value)):
        for part in (leaf.data, leaf.indices, leaf.indptr) if sparse.issparse(leaf) else (leaf,):
            checksum = zlib.crc32(np.ascontiguousarray(part).view(np.uint8).data, checksum)
    return checksum


def save(path: str | os.PathLike, run: int, progress: Progress) -> None:
    leaves, log = jax.tree.leaves(progress.state), np.array(progress.log, np.float64)
    with replacing(path) as file:
        np.savez(file, *leaves, jax_linclass_checkpoint=FORMAT_VERSION, run=run, log=log)


def resume(path: str | os.PathLike, run: int, start: TrainState) -> Progress:
    """The saved progress, or none if there is no file yet."""
    if not os.path.exists(path):
        return Progress(start, [])
    try:
        with np.lib.npyio.NpzFile(open(path, "rb"), own_fid=True) as file:
            saved = dict(file)
        version = saved["jax_linclass_checkpoint"]
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise ValueError(f"{path} is not a whole checkpoint. Choose another path.") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} is from a newer jax_linclass. Upgrade to resume it.")
    if saved["run"] != run:
        raise ValueError(
            f"{path} is the checkpoint of a run with other data, settings or starting state. "
            "Delete it or choose another path."
        )
    leaves, structure = jax.tree.flatten(start)
    leaves = [jax.numpy.asarray(saved[f"arr_{i}"]) for i in range(len(leaves))]
    return Progress(jax.tree.unflatten(structure, leaves), [tuple(line) for line in saved["log"]])
