from jax_linclass.core.model import *
from jax_linclass.solver.fit import fit
from jax_linclass.solver.result import *
