"""Encoded rows: in memory while they fit, and otherwise in a temporary file that is streamed."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy import sparse

from jax_linclass.inputs.batch import Batch, join, take
from jax_linclass.inputs.sampling import covering_sample, restored
from jax_linclass.inputs.sources import OwnSource
from jax_linclass.inputs.spill import Spill

MEMORY_BYTES = 2**29


class Spool(OwnSource):
    def __init__(self) -> None:
        self.n_rows, self.n_bytes, self.weight = 0, 0, 0.0
        self._held: list[Batch] = []
        self._places: list[int] = []
        self._file: Spill | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.clear()
        if self._file is not None:
            self._file.__exit__()

    def add(self, batch: Batch) -> None:
        self.n_rows += len(batch.y)
        self.weight += batch.sample_weight.sum()
        self.n_bytes += 40 * batch.x.nnz if sparse.issparse(batch.x) else batch.x.nbytes
        self._held.append(batch)
        if self.n_bytes > MEMORY_BYTES:
            self._file = self._file or Spill()
            self._places += map(self._file.add, self._held)
            self._held.clear()

    def __iter__(self) -> Iterator[Batch]:
        yield from self._held
        for place in self._places:
            assert self._file is not None
            yield self._file.load(place)

    def whole(self, columns: np.ndarray | None = None) -> Batch:
        """For `fit` or `train`: arrays, or a source of batches. `columns` is a mask."""
        if columns is not None and not columns.all():
            if self._file is not None:
                return Batch(lambda: (b._replace(x=b.x[:, columns]) for b in self), None)
            return self.whole()._replace(x=self.whole().x[:, columns])
        if self._file is not None:
            return Batch(self, None)
        self._held = [join(self._held)]
        return self._held[0]

    def sample(self) -> tuple[Batch, np.ndarray]:
        """All rows or, if they do not fit in memory, a random sample that covers every class; and
        their places."""
        if self._file is None:
            return self.whole(), np.arange(self.n_rows)
        y, weight = map(np.concatenate, zip(*((b.y, b.sample_weight) for b in self)))
        rows, parts, start = covering_sample(y, len(y) * MEMORY_BYTES // self.n_bytes), [], 0
        for batch in self:
            parts.append(take(batch, rows[(start <= rows) & (rows < start + len(batch.y))] - start))
            start += len(batch.y)
        weight = restored(y[rows], weight[rows], np.bincount(y, weight))
        return join(parts)._replace(sample_weight=weight), rows
