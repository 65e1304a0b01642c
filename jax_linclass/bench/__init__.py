"""The accelerator benchmark. A run is a dictionary that can be saved as JSON."""

from jax_linclass.bench.problems import embeddings
from jax_linclass.bench.reports import compare, load, roofline
from jax_linclass.bench.suite import run

__all__ = ["compare", "embeddings", "load", "roofline", "run"]
