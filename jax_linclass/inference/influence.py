"""`influence`: what each row does to its own prediction, without refitting."""

from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from jax_linclass.core import losses
from jax_linclass.inference.information import as_fitted, information
from jax_linclass.inputs.batch import Batch, Features, Matrix, Numbers, Source, take
from jax_linclass.inputs.hints import public
from jax_linclass.rows.block import Block
from jax_linclass.solver import gram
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


@public
def influence(
    result: Fit,
    x: Features | Source,
    y: Numbers | None = None,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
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
    info = information(*as_fitted(result, Batch(x, y, sample_weight, offset)), mesh)
    if info.firth:
        raise ValueError("influence needs a fit from `fit`, and not Firth's.")
    k, order = info.theta.shape
    size, parts = max(2**22 // (k * k * order), 1), []
    drift = (info.inverse @ info.penalty_slope.ravel()).reshape(k, order)
    for chunk in info.data.chunks():
        for start in range(0, len(chunk.y), size):
            block = info.dense_block(take(chunk, slice(start, start + size)))
            with np.errstate(all="ignore"):
                parts.append(_of_rows(block, info.theta, info.inverse, drift))
    return Influence(*np.concatenate(parts, axis=1))


def _of_rows(block: Block, theta: Matrix, inverse: Matrix, drift: Matrix) -> np.ndarray:
    k, order = theta.shape
    z, design = block.logits(theta), block.design.dense().T
    t = losses.targets(block.y, z)
    r = losses.residual(p := losses.probabilities(z), t)
    h = gram.row_hessians(p) * block.weight
    # How a row's logits answer a pull on them.
    halfway = (design @ inverse.reshape(-1, order).T).reshape(-1, k, order, k)
    response = (halfway * design[:, None, :, None]).sum(axis=2)
    hat = np.einsum("nab,bcn->nac", response, h)
    # Leaving a row out also takes its share of the penalty away, since the loss is a mean.
    push = (np.einsum("nab,bn->na", response, r) + design @ drift.T) * block.weight[:, None]
    left = np.eye(k) - hat
    lone = np.linalg.det(left) == 0  # no other row says anything about its logits
    change = np.linalg.solve(np.where(lone[:, None, None], np.nan, left), push[..., None])[..., 0].T
    return np.stack(
        [
            losses.cross_entropy(z, t),
            losses.cross_entropy(z + change, t),
            np.einsum("an,nab,bn->n", r, response, r),
            np.trace(hat, axis1=1, axis2=2),
        ]
    )
