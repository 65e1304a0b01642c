"""The memory that a fit takes on a device."""

import numpy as np

from jax_linclass.rows.device import DeviceRows
from jax_linclass.runtime.compiling import program_bytes
from jax_linclass.solver.objective import block_loss
from jax_linclass.solver.task import Task


def solver_bytes(task: Task) -> int:
    """On each device, for the pass that gives the objective and its gradient."""
    data, dtype = task.data, task.precisions(penalised=True)[0].dtype
    rows = data.rows(dtype)
    assert isinstance(rows, DeviceRows)
    return program_bytes(rows.program(block_loss, np.zeros((data.k, data.n_features + 1), dtype)))
