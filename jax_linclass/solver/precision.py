"""Most steps need few digits. So a fit may start in float32, or on tensor cores, and end wider."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jax_linclass.rows.dataset import Dataset
from jax_linclass.runtime.arrays import FLOAT32, FLOAT64
from jax_linclass.solver.costs import Costs

FEWEST_FLOAT32_ENTRIES = 2**18  # below this, float32 data is fitted as soon in float64
COPY_SECONDS, CHANGE_SECONDS = 2e-9, 2e-3  # for each entry of x, and for one more stage
FEWEST_PASSES, MOST_PASSES, N_HESSIANS = 10, 50, 8  # in a usual fit
FLOORS = {"highest": 1e-12, "tensorfloat32": 1e-6}


class Precision(NamedTuple):
    dtype: np.dtype
    products: str = "highest"
    rough: bool = False  # whether the proof is left to a wider one

    @property
    def floor(self) -> float | None:
        """The least decrement that a rough one can see, as a share of the objective."""
        return FLOORS[self.products] if self.rough else None


def choose_precisions(
    data: Dataset, costs: Callable[[np.dtype], Costs], widest: np.dtype, penalised: bool
) -> list[Precision]:
    """From the narrowest. Without a penalty there may be no optimum, which float32 would hide."""
    profile, found = data.profile, []
    if profile.tensor_flops_per_s and penalised and data.entries_per_row is None:
        found.append(Precision(FLOAT32, "tensorfloat32", rough=True))
    if widest == FLOAT32:
        return [*found, Precision(FLOAT32)]
    if data.dtype == FLOAT32:
        pays = data.n_rows * data.n_features >= FEWEST_FLOAT32_ENTRIES
    else:
        can_copy = not data.streamed and (data.on_numpy or not profile.cached)
        pays = can_copy and repays_a_copy_in_float32(costs(FLOAT32), costs(FLOAT64))
    if (pays and penalised) or not profile.has_float64:
        # BLAS adds long rows of float32 too roughly for a proof, and a pass in float64 is cheap.
        found.append(Precision(FLOAT32, rough=data.dtype == FLOAT64 or data.on_numpy))
    return [*found, Precision(FLOAT64)]


def repays_a_copy_in_float32(narrow: Costs, wide: Costs) -> bool:
    saved, order = wide.pass_seconds - narrow.pass_seconds, wide.k * wide.m
    cost = wide.n * (wide.entries_per_row or wide.m) * COPY_SECONDS + CHANGE_SECONDS
    if MOST_PASSES * saved < cost:
        return False
    return (
        FEWEST_PASSES + N_HESSIANS * wide.grams(wide.sample_rows(order, 0), order)
    ) * saved > cost
