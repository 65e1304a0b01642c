"""The change of units between the user's `Params` and the solver's `theta`, on shifted columns."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from jax_linclass.core.arrays import namespace
from jax_linclass.core.model import Params
from jax_linclass.functions.scores import ABSENT_BIAS


class Coordinates(NamedTuple):
    shift: Float[Array, " d"]
    k: int

    def theta(self, params: Params | None, unknown: float = np.nan) -> Float[Array, "k d+1"]:
        """With `unknown` where the parameters say nothing."""
        d, k = len(self.shift), self.k
        if params is None:
            return np.full((k, d + 1), unknown)  # type: ignore[return-value]
        if (np.shape(params.w), np.shape(params.b)) != ((d, k), (k,)):
            raise ValueError(
                f"init must have w {(d, k)} and b {(k,)}, not {np.shape(params.w)} and "
                f"{np.shape(params.b)}."
            )
        w, b = params
        xp = namespace(bias := b + self.shift @ w)
        return xp.concatenate([w.T, xp.where(b == ABSENT_BIAS, unknown, bias)[:, None]], axis=1)

    def params(
        self, theta: Float[Array, "*lanes k d+1"], present: Bool[Array, "*lanes k"]
    ) -> Params:
        """A softmax's biases add up to zero over the classes that are present."""
        xp, w = namespace(theta), theta[..., :-1]
        b = theta[..., -1] - w @ self.shift.astype(theta.dtype)
        if self.k > 1:
            total = xp.where(present, b, 0).sum(-1, keepdims=True)
            mean = total / present.sum(-1, keepdims=True, dtype=b.dtype)
            b = xp.where(present, b - mean, ABSENT_BIAS)
        return Params(w.swapaxes(-1, -2).copy(), b)
