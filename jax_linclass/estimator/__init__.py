"""The scikit-learn face: change the import, and nothing else."""

from jax_linclass.estimator.cross_validated import LogisticRegressionCV
from jax_linclass.estimator.plain import LogisticRegression

__all__ = ["LogisticRegression", "LogisticRegressionCV"]
