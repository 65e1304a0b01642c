"""How well a model fits, beside the null model, which has only a bias."""

import math
from typing import NamedTuple

from jax_linclass.functions.wald import Test


class Goodness(NamedTuple):
    total_weight: float
    log_likelihood: float
    null_log_likelihood: float
    degrees_of_freedom: float  # the effective number of parameters
    null_test: Test

    @property
    def pseudo_r2(self) -> float:
        """McFadden's."""
        return 1 - self.log_likelihood / self.null_log_likelihood

    @property
    def aic(self) -> float:
        return 2 * (self.degrees_of_freedom - self.log_likelihood)

    @property
    def bic(self) -> float:
        return math.log(self.total_weight) * self.degrees_of_freedom - 2 * self.log_likelihood

    def lines(self, scaled: bool = True) -> list[str]:
        """A likelihood is not `scaled` if the weights' sum means nothing."""
        lines = [f"McFadden's pseudo-R\u00b2 {self.pseudo_r2:.4f}"]
        if scaled:
            lines[0] += f", AIC {self.aic:.2f}, BIC {self.bic:.2f}"
            both = (
                f"{self.log_likelihood:.4f}, and {self.null_log_likelihood:.4f} for the null model"
            )
            lines.insert(0, f"Log-likelihood {both}")
        tested = not math.isnan(self.null_test.p_value)
        return lines + [f"Against the null model: {self.null_test}"] * tested


class Assessed:
    """A report with the figures of its `goodness` as its own attributes."""

    total_weight = property(lambda self: self.goodness.total_weight)
    log_likelihood = property(lambda self: self.goodness.log_likelihood)
    null_log_likelihood = property(lambda self: self.goodness.null_log_likelihood)
    degrees_of_freedom = property(lambda self: self.goodness.degrees_of_freedom)
    null_test = property(lambda self: self.goodness.null_test)
    pseudo_r2 = property(lambda self: self.goodness.pseudo_r2)
    aic = property(lambda self: self.goodness.aic)
    bic = property(lambda self: self.goodness.bic)
