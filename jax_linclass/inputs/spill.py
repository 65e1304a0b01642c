"""Batches that wait on disk."""

import pickle
import tempfile
from typing import Self

from jax_linclass.inputs.batch import Batch


class Spill:
    """A temporary file. It has no name, so no one else can write to it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, batch: Batch) -> int:
        """Returns the place from which to load it."""
        place = self._file.seek(0, 2)
        pickle.dump(batch, self._file, pickle.HIGHEST_PROTOCOL)
        return place

    def load(self, place: int) -> Batch:
        self._file.seek(place)
        return pickle.load(self._file)
