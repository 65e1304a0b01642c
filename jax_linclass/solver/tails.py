"""The core's derivatives, kept accurate for rows whose class is all but certain.

Where p rounds to 1, p - t rounds to 0. That is harmless until a huge cell multiplies it. The
entries of each derivative add up to zero over the classes, so the certain class's entry is taken
from the others, which are small and keep their digits.
"""

from typing import NamedTuple

from jax_linclass.core import losses
from jax_linclass.core.losses import PerLogit

DOMINANT = 0.75  # no two classes can both be this likely


class Logistic(NamedTuple):
    """The two classes are swapped where need be, so that `p` is that of the less likely one."""

    p: PerLogit
    swapped: PerLogit  # 1 or 0

    def residual(self, t: PerLogit) -> PerLogit:
        sign = 1 - 2 * self.swapped
        return sign * losses.residual(self.p, self.swapped + sign * t)

    def curvature(self) -> PerLogit:
        return losses.curvature(self.p)

    def curvature_times(self, v: PerLogit) -> PerLogit:
        return losses.curvature_times(self.p, v)


class Softmax(NamedTuple):
    p: PerLogit
    dominant: PerLogit  # 1 or 0

    def residual(self, t: PerLogit) -> PerLogit:
        return self._balanced(losses.residual(self.p, t))

    def curvature(self) -> PerLogit:
        dominant = self.dominant * self.p
        return losses.curvature(others := self.p - dominant) + dominant * others.sum(axis=0)

    def curvature_times(self, v: PerLogit) -> PerLogit:
        return self._balanced(losses.curvature_times(self.p, v))

    def _balanced(self, values: PerLogit) -> PerLogit:
        """`values` is used up."""
        values -= self.dominant * values
        values -= self.dominant * values.sum(axis=0)
        return values


def derivatives(z: PerLogit) -> Logistic | Softmax:
    if len(z) == 1:
        swapped = (z > 0).astype(z.dtype)
        return Logistic(losses.probability(z * (1 - 2 * swapped)), swapped)
    p = losses.probability(z)
    return Softmax(p, (p > DOMINANT).astype(p.dtype))
