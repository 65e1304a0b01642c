"""The change of units between the user's `Params` and the solver's `theta`.

The solver shifts and scales each column. A scale is a power of two, so it rounds nothing.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.core.model import Params
from jax_linclass.functions.scores import ABSENT_BIAS
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.arrays import appended, constant


class Coordinates(NamedTuple):
    shift: Float[Array, " d"]
    scale: Float[Array, " d"]  # not finite for a column that is not

    def theta(self, params: Params, absent: float = 0.0) -> Float[Array, "k d+1"]:
        """With `absent` as the bias of a class that had no rows."""
        w, b = params
        xp = namespace(bias := b + self.shift @ w)
        bias = xp.where(b == ABSENT_BIAS, absent, bias)
        return xp.concatenate([w.T * self.scale, bias[:, None]], axis=1)

    def params(self, theta: Float[Array, "*fits k d+1"], present: Bool[Array, "*fits k"]) -> Params:
        """A softmax's biases add up to zero over the classes that are present."""
        xp, w = namespace(theta), theta[..., :-1] / self.scale
        b = theta[..., -1] - w @ self.shift
        if b.shape[-1] > 1:
            total = xp.where(present, b, 0).sum(-1, keepdims=True)
            mean = total / present.sum(-1, keepdims=True, dtype=b.dtype)
            b = xp.where(present, b - mean, ABSENT_BIAS)
        return Params(w.swapaxes(-1, -2).copy(), b)

    def penalty(self, strength: Matrix, power: int, dtype: np.dtype) -> Float[Array, " d+1"]:
        """Of a penalty on |w| to this power. One that would overflow holds its weight anyway."""
        xp = namespace(scaled := strength / self.scale)
        scaled = scaled / self.scale if power == 2 else scaled
        return appended(xp.minimum(scaled, float(np.finfo(dtype).max) ** 0.5).astype(dtype), 0)


def column_scales(rows: Rows, n_rows: int) -> Float[Array, " d"]:
    """Each column's mean size over the rows that have weight, rounded down to a power of two."""
    sums = constant(rows.reduce(_block_sizes, 1 / n_rows, copies=True))
    xp, kind = namespace(sums), np.finfo(sums.dtype)
    sizes = xp.where(sums[:-1] == 0, 1, sums[:-1] / sums[-1])
    exponent_bits = np.array(np.inf, sums.dtype).view(f"i{sums.dtype.itemsize}")
    sizes = xp.clip(sizes, kind.tiny, 1 / kind.tiny) + 0 * sizes
    return (sizes.view(exponent_bits.dtype) & exponent_bits).view(sums.dtype)


def _block_sizes(block: Block, share: float) -> Float[Array, " d+1"]:
    shares = ((block.weight > 0) * share).astype(block.weight.dtype)
    return block.design.absolute().pull_back(shares[None])[0]
