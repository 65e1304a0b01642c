"""Labels that say which rows belong together, such as those of one subject."""

import numpy as np
from jaxtyping import Int

from jax_linclass.inputs.batch import Matrix

MISSING = ("None", "nan", "<NA>", "NaT")


def numbered(groups: Matrix, n: int) -> Int[np.ndarray, " n"]:
    """Each row's group, as a number from 0."""
    if np.ma.is_masked(groups):
        groups = np.where(groups.mask, None, groups.data)
    # From a list, NumPy would make a word of a NaN among words.
    groups = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
    if groups.shape != (n,):
        raise ValueError(f"x has {n} rows, so groups needs shape ({n},), not {groups.shape}.")
    if groups.dtype == object:
        missing = np.array([not isinstance(g, str) and str(g) in MISSING for g in groups], bool)
    else:
        missing = groups != groups
    if missing.any():
        raise ValueError(f"groups is missing at row {missing.argmax()}. Give every row a group.")
    try:
        return np.unique(groups, return_inverse=True)[1]
    except TypeError:  # numbers among words have no order
        places: dict = {}
        return np.array([places.setdefault(group, len(places)) for group in groups])
