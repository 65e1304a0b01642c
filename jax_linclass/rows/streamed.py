"""Rows that are staged a chunk at a time, once per pass, each while the last is worked on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from jax_linclass.inputs.batch import Batch, Chunks, Matrix
from jax_linclass.inputs.sources import read_ahead
from jax_linclass.rows.device import DeviceRows
from jax_linclass.rows.host import HostRows
from jax_linclass.runtime.trees import Reduction, total

T = TypeVar("T")


@dataclass(frozen=True)
class StreamedRows:
    chunks: Chunks
    stage: Callable[[Batch], HostRows | DeviceRows]

    @property
    def host(self) -> None:
        return None

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", copies: bool = False
    ) -> T:
        staged = read_ahead(map(self.stage, self.chunks()))
        return total((rows.reduce(fn, *args, op=op, copies=copies) for rows in staged), op)

    def scaled(self, unit: Matrix, k: int) -> "StreamedRows":
        return replace(self, stage=lambda batch: self.stage(batch).scaled(unit, k))

    def with_products(self, products: str) -> "StreamedRows":
        return replace(self, stage=lambda batch: self.stage(batch).with_products(products))  # type: ignore[union-attr]
