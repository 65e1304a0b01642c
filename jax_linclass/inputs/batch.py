"""Some rows of data, and the types in which users may pass them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jax.typing import ArrayLike as JaxArrayLike
from jaxtyping import Array
from numpy.typing import ArrayLike
from scipy import sparse

from jax_linclass.runtime.meshes import choose_mesh, gather

Numbers: TypeAlias = ArrayLike | JaxArrayLike  # lists, arrays, and pandas or polars series
Features: TypeAlias = Numbers | sparse.sparray | sparse.spmatrix  # or a data frame, or BCOO
Source: TypeAlias = Iterable[tuple] | Callable[[], Iterable[tuple]]  # of batches
# What the checks let through. NumPy, JAX, SciPy and BCOO arrays have no type in common.
Matrix: TypeAlias = Any


class Batch(NamedTuple):
    """Some rows: `x` (n, d), `y` (n,) or (n, K), `sample_weight` (n,) and `offset` (n, k)."""

    x: Matrix
    y: Matrix
    sample_weight: Matrix = None
    offset: Matrix = None


Chunks: TypeAlias = Callable[[], Iterator[Batch]]  # reads all rows anew


def take(batch: Batch, rows: slice | np.ndarray) -> Batch:
    return Batch(*(None if part is None else part[rows] for part in batch))


def join(batches: list[Batch]) -> Batch:
    def joined(parts: tuple) -> Matrix:
        if parts[0] is None or len(parts) == 1:
            return parts[0]
        if any(sparse.issparse(part) for part in parts):
            return sparse.csr_array(sparse.vstack(parts, format="csr"))
        return np.concatenate(parts)

    return Batch(*map(joined, zip(*batches)))


def own_rows(batch: Batch) -> Batch:
    """This process's rows of any array that is spread over several processes."""
    if getattr(batch.x, "is_fully_addressable", True):
        return batch
    n = batch.x.shape[0]
    ranges = sorted({shard.index[0].indices(n)[:2] for shard in batch.x.addressable_shards})

    def local(values: Array | None) -> np.ndarray | None:
        if values is None:
            return None
        if getattr(values, "is_fully_addressable", True) or values.is_fully_replicated:
            return np.concatenate([np.asarray(values)[start:stop] for start, stop in ranges])
        shards = {shard.index[0].indices(n)[:2]: shard.data for shard in values.addressable_shards}
        whole = all(shard.shape[1:] == values.shape[1:] for shard in shards.values())
        if sorted(shards) != ranges or not whole or values.is_fully_replicated:
            raise ValueError("Arrays across processes must all be sharded alike, by rows alone.")
        return np.concatenate([shards[bounds] for bounds in ranges])

    owned = sum(stop - start for start, stop in ranges)
    if gather(choose_mesh(None, batch.x), owned).sum() != n:
        raise ValueError("x repeats rows on several processes. Shard it by rows over all of them.")
    return Batch(*map(local, batch))
