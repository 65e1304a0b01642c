"""Reading rows that exceed memory in parts that each draw on the whole file, even a sorted one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from jax_linclass.inputs import sources
from jax_linclass.inputs.batch import Batch, join, take
from jax_linclass.inputs.spill import Spill
from jax_linclass.rows.dataset import Dataset

Reader = Callable[[np.random.Generator], Iterator[Batch]]

RUNS_PER_PART = 2048  # of 32 kB each: enough to mix a thousand classes, and cheap to read


@contextmanager
def shuffled_reader(data: Dataset, mapped: Batch | None, seed: list[int]) -> Iterator[Reader]:
    """A function that reads every row once, in parts of about a chunk."""
    if mapped is not None:
        yield partial(_read_runs, mapped, data.n_chunks)
    elif data.n_chunks == 1:
        whole = list(data.chunks())
        yield lambda _: iter(whole)
    else:
        with _dealt_to_disk(data, np.random.default_rng(seed)) as reader:
            yield reader


def _read_runs(whole: Batch, n_parts: int, rng: np.random.Generator) -> Iterator[Batch]:
    """The file is cut into stretches, and each part takes one run of rows from every stretch."""
    n = whole.x.shape[0]
    n_stretches = max(min(RUNS_PER_PART, n // n_parts), 1)
    bounds = np.linspace(0, n, n_stretches * n_parts + 1).round().astype(int)
    for runs in rng.permuted(np.arange(len(bounds) - 1).reshape(-1, n_parts), axis=1).T:
        pieces = []
        for group in np.array_split(runs, min(16, len(runs))):
            rows = np.concatenate([np.arange(bounds[run], bounds[run + 1]) for run in group])
            pieces.append(take(whole, rows))
            for part in whole:
                sources.release(part)
        part = join(pieces)
        yield take(part, rng.permutation(len(part.y)))


@contextmanager
def _dealt_to_disk(data: Dataset, rng: np.random.Generator) -> Iterator[Reader]:
    """A source can be read only in its own order, so its rows are dealt into a temporary file."""
    places = np.zeros((data.n_chunks, data.n_chunks), np.int64)
    with Spill() as spill:
        for number, chunk in enumerate(sources.read_ahead(data.chunks())):
            hands = np.array_split(rng.permutation(len(chunk.y)), data.n_chunks)
            places[:, number] = [spill.add(take(chunk, rows)) for rows in hands]

        def read(rng: np.random.Generator) -> Iterator[Batch]:
            for hands in rng.permutation(places):
                part = join([spill.load(place) for place in hands])
                yield take(part, rng.permutation(len(part.y)))

        yield read
