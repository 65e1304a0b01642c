"""What the labels, weights and offsets add up to, which needs no look at x."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import Array
from jax_linclass.core.losses import Scalar
from jax_linclass.inputs.batch import Matrix
from jax_linclass.inputs.guards import valid_weights
from jax_linclass.rows.block import Labelled
from jax_linclass.rows.dataset import Dataset
from jax_linclass.runtime import meshes
from jax_linclass.runtime.tracing import has_tracer
from jax_linclass.runtime.trees import total


class Totals(NamedTuple):
    class_weight: Float[Array, " K"]  # NaN if a label, weight or offset is invalid
    n_rows: Scalar  # that have weight
    squared_weight: Scalar
    offset: Float[Array, " k"] | None  # the weighted sum


def add_up(data: Dataset, weights: Matrix = None, dtype: type | np.dtype = np.float64) -> Totals:
    """`weights`, which may be `Labelled`, replace the data's own."""
    xp = jnp if has_tracer(weights, next(data.chunks())[1:] if data.traced else ()) else np
    lines = weights if isinstance(weights, Labelled) else Labelled(weights)

    def of_chunk(y: Matrix, weight: Matrix, offset: Matrix) -> Totals:
        y = xp.asarray(y if lines.y is None else lines.y)
        weight = weight if lines.weight is None else lines.weight
        weight = xp.ones(len(y), dtype) if weight is None else xp.asarray(weight, dtype)
        if xp is jnp or weights is not None:  # which could not be checked beforehand
            weight = valid_weights(y, weight, data.n_classes)
        if y.ndim == 1 and data.k > 1 and xp is np:
            class_weight = np.bincount(y.astype(np.intp), weight, data.n_classes)
        else:
            shares = losses.targets(y, xp.zeros((data.k, 1), dtype))
            class_weight = (shares * weight).sum(axis=1)
            if data.k == 1:
                class_weight = xp.concatenate([((1 - shares) * weight).sum(axis=1), class_weight])
        if offset is not None:
            offset = (xp.asarray(offset, dtype) * weight[:, None]).sum(axis=0)
        return Totals(class_weight, (weight > 0).sum(dtype=dtype), (weight * weight).sum(), offset)

    own = total(of_chunk(*batch[1:]) for batch in data.chunks())
    if not meshes.spans_processes(data.mesh):
        return own
    return Totals(*(a if a is None else meshes.gather(data.mesh, a).sum(axis=0) for a in own))
