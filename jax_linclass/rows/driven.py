"""Rows whose passes are compiled one by one, so that Python and NumPy can work between them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from jaxtyping import Array

from jax_linclass.inputs.batch import Batch, Chunks
from jax_linclass.inputs.sources import read_ahead
from jax_linclass.rows.block import Block, Grain, Rows
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.compiling import compiled
from jax_linclass.runtime.control import Reduction, combine
from jax_linclass.runtime.profile import Profile
from jax_linclass.runtime.tracing import exact_arithmetic, to_host

T = TypeVar("T")


@dataclass(frozen=True)
class Driven:
    """Resident rows, driven from the host."""

    rows: Resident
    profile: Profile

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", grain: Grain = "slab"
    ) -> T:
        return to_host(self._run(_reduce, fn, args, (op, grain)))

    def with_lengths(self, fn: Callable[..., Array], *args: object) -> "Driven":
        blocks = self.rows.blocks._replace(length=self._run(_lengths, fn, args, None))
        return replace(self, rows=replace(self.rows, blocks=blocks))

    def thinned(self, fn: Callable[..., Block], *args: object, size: int) -> "Driven":
        return replace(self, rows=self._run(_thinned, fn, args, size))

    def _run(self, work: Callable[..., T], fn: Callable, args: tuple, settings: object) -> T:
        with exact_arithmetic(self.rows.blocks.weight.dtype.itemsize == 8):
            return compiled(work, self.profile, False, "fn", "settings")(
                self.rows, args, fn, settings
            )


def _reduce(rows: Resident, args: tuple, fn: Callable[..., T], settings: tuple) -> T:
    return rows.reduce(fn, *args, op=settings[0], grain=settings[1])


def _lengths(rows: Resident, args: tuple, fn: Callable, settings: None) -> Array | None:
    return rows.with_lengths(fn, *args).blocks.length


def _thinned(rows: Resident, args: tuple, fn: Callable, settings: int) -> Resident:
    return rows.thinned(fn, *args, size=settings)


@dataclass(frozen=True)
class Streamed:
    """Rows that are staged a chunk at a time, once per pass, each while the last is worked on."""

    chunks: Chunks
    stage: Callable[[Batch], Rows]
    in_order: bool  # whether every pass gives the same chunks

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", grain: Grain = "slab"
    ) -> T:
        parts = (
            rows.reduce(fn, *args, op=op, grain=grain)
            for rows in read_ahead(map(self.stage, self.chunks()))
        )
        total = next(parts)
        for part in parts:
            total = combine(total, part, op)
        return total

    def with_lengths(self, fn: Callable[..., Array], *args: object) -> "Streamed":
        return self

    def thinned(self, fn: Callable[..., Block], *args: object, size: int) -> "Streamed":
        if not self.in_order:  # each pass would draw other rows, and a proof needs the same
            return self
        return replace(self, stage=lambda batch: self.stage(batch).thinned(fn, *args, size=size))
