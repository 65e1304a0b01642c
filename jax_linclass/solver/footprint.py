"""The memory that a compiled fit takes."""

import jax
import numpy as np

from jax_linclass.inputs.batch import Numbers
from jax_linclass.rows.block import Rows
from jax_linclass.solver.attempting import running
from jax_linclass.solver.solve import solve
from jax_linclass.solver.task import Task


def solver_bytes(task: Task, l2: Numbers, rows: Rows | None = None) -> int:
    """On each device, for the first attempt. `rows` may be mere shapes."""
    penalties = task.penalties(l2, 0.0)
    request = task.request(*penalties, None, dtype := np.dtype(task.precision(*penalties)))
    rows = task.data.rows(dtype) if rows is None else rows
    with running(task.data, rows, dtype) as run:
        return program_bytes(run(solve).lower(rows, request, None, None).compile())  # type: ignore


def program_bytes(program: jax.stages.Compiled) -> int:
    sizes = program.memory_analysis()
    kinds = ("argument", "output", "temp")
    return sum(getattr(sizes, f"{kind}_size_in_bytes", 0) for kind in kinds)
