"""`influence`: what each row does to its own prediction, without refitting."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float
from scipy import sparse

from jax_linclass.core import losses
from jax_linclass.data import streams
from jax_linclass.data.checks import Batch
from jax_linclass.data.explicit import on_any_mesh
from jax_linclass.data.rows import Block
from jax_linclass.data.tracing import exact_arithmetic, unbatched_on_cpu
from jax_linclass.research.information import information
from jax_linclass.solver import gram
from jax_linclass.solver.curvature import row_hessians
from jax_linclass.solver.problem import Theta, block_logits
from jax_linclass.solver.result import Fit


class Influence(NamedTuple):
    """One entry per row, (n,), in every field.

    Attributes:
        loss: the row's loss at the optimum.
        loo_loss: its loss had it been left out, by one Newton step.
        self_influence: how fast its own pull lowers its loss as its weight rises, g' H^-1 g.
        leverage: its share of the effective number of parameters.
    """

    loss: Float[np.ndarray, " n"]
    loo_loss: Float[np.ndarray, " n"]
    self_influence: Float[np.ndarray, " n"]
    leverage: Float[np.ndarray, " n"]


@on_any_mesh
def influence(
    result: Fit,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    *,
    mesh: Mesh | None = None,
) -> Influence:
    """Each row's influence and approximate leave-one-out loss. Pass the data that was fitted.

    For the influence of rows on anything else, take `jax.grad` of it through `fit` with respect
    to `sample_weight`.

    >>> from jax_linclass import fit
    >>> x, y = np.arange(8.0)[:, None], [0, 0, 0, 0, 1, 1, 1, 0]
    >>> int(influence(fit(x, y), x, y).self_influence.argmax())
    7
    """
    info = information(result, Batch(x, y, sample_weight, offset), mesh)
    k, order = info.theta.shape
    size, parts = max(2**22 // (k * k * order), 1), []
    drift = (info.inverse @ info.penalty_slope.ravel()).reshape(k, order)
    with exact_arithmetic(float64=True):
        fixed = jax.device_put((info.theta, info.problem.scale, info.inverse, drift))
        for chunk in info.data.chunks():
            for start in range(0, len(chunk.y), size):
                x, y, weight, offset = streams.take(chunk, slice(start, start + size))
                x = np.asarray(x.toarray() if sparse.issparse(x) else x, float) - info.data.shift
                block: Any = x, y, np.ones(len(y)) if weight is None else weight, offset
                parts.append(np.asarray(_of_rows(Block(*block), *fixed)))
    return Influence(*np.concatenate(parts, axis=1))


@jax.jit
def _of_rows(block: Block, theta: Theta, scale: Array, inverse: Array, drift: Theta) -> Array:
    k, order = theta.shape
    z, design = block_logits(theta, block), gram.design(block.x, scale)
    t = losses.targets(block.y, z)
    r, h = losses.residual(z, t), row_hessians(z) * block.weight
    # How a row's logits answer a pull on them.
    halfway = (design @ inverse.reshape(-1, order).T).reshape(-1, k, order, k)
    response = (halfway * design[:, None, :, None]).sum(axis=2)
    hat = jnp.einsum("nab,bcn->nac", response, h)
    # Leaving a row out also takes its share of the penalty away, since the loss is a mean.
    push = (jnp.einsum("nab,bn->na", response, r) + design @ drift.T) * block.weight[:, None]
    change = (
        jax.vmap(unbatched_on_cpu(jnp.linalg.solve))(jnp.eye(k) - hat, push).T
        if k > 1
        else (push / (1 - hat[:, 0])).T
    )
    return jnp.stack(
        [
            losses.cross_entropy(z, t),
            losses.cross_entropy(z + change, t),
            jnp.einsum("an,nab,bn->n", r, response, r),
            jnp.trace(hat, axis1=1, axis2=2),
        ]
    )
