"""What row weights mean. A fit does not care, but its errors do."""

from typing import NamedTuple

import numpy as np

from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.dataset import Dataset
from jax_linclass.runtime import meshes
from jax_linclass.runtime.tracing import has_tracer
from jax_linclass.runtime.trees import Flag

READINGS = ("counts", "sampling")


class Reading(NamedTuple):
    """Each field is a boolean, which is traced if the data is."""

    weighted: Flag  # whether any weight differs from 1
    sampling: Flag
    proportions: Flag  # whether any label is soft

    @property
    def weights(self) -> str:
        return "sampling" if self.sampling else "counts"

    @property
    def row_is_one_draw(self) -> Flag:
        return self.sampling | self.proportions

    @property
    def has_repeats(self) -> Flag:
        return self.weighted & ~self.row_is_one_draw


def read_weights(data: Dataset, weights: str | None) -> Reading:
    """Unless `weights` says otherwise, whole numbers are counts and others are sampling weights."""
    if weights is not None and not (isinstance(weights, str) and weights in READINGS):
        raise ValueError(
            f"weights says how to read sample_weight, and must be one of {READINGS} or None."
        )
    found: Matrix = [np.False_] * 3
    for _, y, weight, _ in data.chunks():
        weight = np.ones(1) if weight is None else weight
        y, weight = (a if has_tracer(a) else np.asarray(a, float) for a in (y, weight))
        seen = (weight != 1).any(), (weight % 1 != 0).any(), (y % 1 != 0).any()
        found = [before | now for before, now in zip(found, seen)]
    if not has_tracer(found):
        found = meshes.gather(data.mesh, found).any(axis=0)
    weighted, fractional, soft = found
    sampling: Matrix = fractional if weights is None else np.bool(weights == "sampling")
    return Reading(weighted, sampling, soft)
