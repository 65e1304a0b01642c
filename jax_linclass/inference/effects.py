"""`marginal_effects`: what a feature does to the probabilities, which log odds do not tell."""

from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import Array, namespace
from jax_linclass.inference.standard_errors import inform, own_covariance
from jax_linclass.inputs.batch import Batch, Features, Numbers, Source
from jax_linclass.inputs.hints import public
from jax_linclass.rows.block import Block
from jax_linclass.runtime.threads import own_threads
from jax_linclass.solver import gram
from jax_linclass.solver.objective import Theta
from jax_linclass.solver.result import Fit


class MarginalEffects(NamedTuple):
    """Each is (d, K): for one unit of each feature, and the probability of each class."""

    effect: Float[np.ndarray, "d K"]
    standard_error: Float[np.ndarray, "d K"]


@public
def marginal_effects(
    result: Fit,
    x: Features | Source,
    y: Numbers | None = None,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
    *,
    kind: str = "classical",
    weights: str | None = None,
    groups: Numbers | None = None,
    mesh: Mesh | None = None,
) -> MarginalEffects:
    """The derivative of each probability in each feature, averaged over the rows that were fitted.

    The errors are by the delta method, and the arguments are those of `standard_errors`. A dummy
    gets a derivative too, and not the change from 0 to 1.

    >>> x, y = [[0.0], [0.0], [0.0], [1.0], [1.0], [1.0]], [0, 0, 1, 0, 1, 1]
    >>> marginal_effects(lc.fit(x, y), x, y).effect.round(3)  # p (1 - p) log 4
    array([[-0.308,  0.308]])
    """
    _, info, reading = inform(result, Batch(x, y, sample_weight, offset), weights, mesh)
    covariance, (k, m) = own_covariance(info, kind, reading, groups), info.theta.shape
    with own_threads(), np.errstate(all="ignore"):
        sums = info.rows.reduce(_block_slopes, info.theta, copies=True)
    slopes, changes = (part / info.problem.total_weight for part in sums)
    w, errors = info.theta[:, :-1].T, np.empty((m - 1, len(slopes)))
    for j, own in enumerate(w):
        jacobian = np.einsum("cabm,a->cbm", changes, own)
        jacobian[..., j] += slopes
        flat = jacobian.reshape(-1, k * m)
        errors[j] = np.sqrt(np.maximum(np.vecdot(flat @ covariance, flat), 0))
    scale = info.coordinates.scale[:, None]
    return MarginalEffects(w @ slopes.T / scale, errors / scale)


def _block_slopes(block: Block, theta: Theta) -> tuple[Array, Array]:
    """The sums of W = dp/dz, (K, k), and of its derivatives in theta, (K, k, k, m)."""
    xp, k, p = namespace(theta), len(theta), losses.probabilities(block.logits(theta))
    identity = np.eye(len(p))[:, -k:, None]

    def product(a: gram.Transposed, weight: Array, p: Array) -> tuple[Array, Array]:
        apart = identity - p[-k:]
        slopes = p[:, None] * apart * weight
        # d W_ca / d z_b = W_cb (delta_ca - p_a) - p_c W_ab
        second = slopes[:, None] * apart[:, :, None] - p[:, None, None] * slopes[-k:]
        return slopes.sum(axis=-1), xp.tensordot(second, a, (-1, -1))

    return gram.in_pieces(product, block.design, block.weight, len(p) * k * k, p)
