"""The accelerator benchmark. A run is a dictionary that can be saved as JSON."""

from jax_linclass.bench.reports import compare, load, roofline
from jax_linclass.bench.suite import run

__all__ = ["compare", "load", "roofline", "run"]
