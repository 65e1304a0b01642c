"""Rough seconds for the solver's kinds of work, from the shape of the rows and the hardware."""

from typing import NamedTuple

from jax_linclass.runtime.profile import Profile

VALUES_PER_ROW = 5  # beside the logits
VALUES_PER_PARAMETER = 10  # in L-BFGS's vector work
GATHERS_PER_INDEX = 3
PASS_LAUNCHES = 2


class Costs(NamedTuple):
    profile: Profile
    n: int  # rows on one device, or in one chunk
    order: int  # columns, with the bias
    k: int
    entries_per_row: float | None  # None if dense
    words: int  # in a value: 1 for float32 and 2 for float64
    in_memory: bool = True
    lanes: int = 1  # that share each reading of x, and each launch

    @property
    def rough(self) -> bool:
        """Whether tensor cores can take the products."""
        return self.profile.tensor_flops_per_s > 0 and self.words == 1 and not self.entries_per_row

    def values(self, count: float) -> float:
        return count * self.profile.value_s

    def reading(self, entries: float) -> float:
        return 4 * self.words * entries / self.profile.bytes_per_s

    def products(self, multiplications: float) -> float:
        rate = self.profile.tensor_flops_per_s if self.rough else self.profile.matmul_flops_per_s
        return 2 * self.words * multiplications / rate

    def inverse(self, order: int) -> float:
        """A Cholesky factor and its inverse."""
        flops = 2 / 3 * order**3 * self.words
        return flops / self.profile.factor_flops_per_s + self.profile.launch_s

    def eigenvectors(self, order: int) -> float:
        return 10 * self.inverse(order)

    def gathers(self, per_entry: float) -> float:
        return self.n * (self.entries_per_row or 0) * per_entry * self.profile.gather_s

    def gram_row(self, count: int) -> float:
        """One row's part in `count` Gram matrices. Many of them share the row's products."""
        copies = 0.5 if self.order <= count else 5
        return count * (self.products(self.order**2) + self.reading(copies * self.order))

    def one_pass(self) -> float:
        """The objective and its gradient, and the rest of a step, for each lane."""
        n, order, k = self.n, self.order, self.k
        if self.entries_per_row is None:
            entries = self.reading(n * order / self.lanes) + self.products(2 * n * order * k)
        else:
            entries = self.gathers(GATHERS_PER_INDEX / self.lanes + k)
        values = n * (VALUES_PER_ROW + k) + VALUES_PER_PARAMETER * k * order
        return entries + self.values(values) + PASS_LAUNCHES * self.profile.launch_s / self.lanes
