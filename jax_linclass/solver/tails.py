"""The core's derivatives, kept accurate for rows whose class is all but certain.

Where p rounds to 1, p - t rounds to 0. That is harmless until a huge cell multiplies it. The
entries of each derivative add up to zero over the classes, so the certain class's entry is taken
from the others, which are small and keep their digits.
"""

import jax.numpy as jnp

from jax_linclass.core import losses
from jax_linclass.core.losses import PerLogit

DOMINANT = 0.75  # no two classes can both be this likely


def residual(z: PerLogit, t: PerLogit) -> PerLogit:
    if len(z) == 1:  # swapping the two classes turns the sign
        sign = jnp.where(z > 0, -1, 1).astype(z.dtype)
        return sign * losses.residual(sign * z, jnp.where(z > 0, 1 - t, t))
    return _balanced(z, losses.residual(z, t))


def curvature(z: PerLogit) -> PerLogit:
    if len(z) == 1:
        return losses.curvature(z)
    p = losses.probability(z)
    return jnp.where(p > DOMINANT, -p * _balanced(z, p), losses.curvature(z))


def curvature_times(z: PerLogit, v: PerLogit) -> PerLogit:
    product = losses.curvature_times(z, v)
    return product if len(z) == 1 else _balanced(z, product)


def _balanced(z: PerLogit, values: PerLogit) -> PerLogit:
    dominant = losses.probability(z) > DOMINANT
    return jnp.where(dominant, -jnp.where(dominant, 0, values).sum(axis=0), values)
