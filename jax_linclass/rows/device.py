"""Resident rows as the eager loop sees them: each sum is compiled by itself, and comes back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import jax

from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.host import HostRows
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.compiling import compiled
from jax_linclass.runtime.profile import Profile
from jax_linclass.runtime.tracing import exact_arithmetic, to_host
from jax_linclass.runtime.trees import Reduction

T = TypeVar("T")


@dataclass(frozen=True)
class DeviceRows:
    resident: Resident
    profile: Profile
    host: HostRows | None = None  # a CPU shares its memory with NumPy
    products: str = "highest"  # or "tensorfloat32", for tensor cores

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", copies: bool = False
    ) -> T:
        with self._arithmetic():
            return to_host(self._reduce(self.resident, args, fn, op, copies))

    def program(self, fn: Callable, *args: object, copies: bool = False) -> jax.stages.Compiled:
        """What `reduce` runs."""
        with self._arithmetic():
            return self._reduce.lower(self.resident, args, fn, "sum", copies).compile()  # type: ignore[attr-defined]

    def scaled(self, unit: Matrix, k: int) -> "DeviceRows":
        host = self.host and self.host.scaled(unit, k)
        return replace(self, resident=replace(self.resident, unit=unit), host=host)

    def with_products(self, products: str) -> "DeviceRows":
        return replace(self, products=products)

    @property
    def _reduce(self) -> Callable:
        return compiled(_reduce, self.profile, False, "fn", "op", "copies")

    def _arithmetic(self) -> Matrix:
        return exact_arithmetic(self.resident.unit.dtype.itemsize == 8, self.products)


def _reduce(rows: Resident, args: tuple, fn: Callable[..., T], op: Reduction, copies: bool) -> T:
    return rows.reduce(fn, *args, op=op, copies=copies)
