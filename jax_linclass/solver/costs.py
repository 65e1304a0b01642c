"""What the solver's work costs, in passes over the data.

The figures come from shapes and the hardware's profile, never from a clock, so that runs repeat.
"""

from typing import NamedTuple

from jax_linclass.runtime.profile import HOST, Profile

VALUES_PER_PARAMETER = 3  # in L-BFGS's work on vectors
GATHERS_PER_INDEX = 2
# The bytes that a product moves for each 4 of x: with one line, or with several, as BLAS then
# copies x into panels.
LINE_BYTES, PANEL_BYTES = 4, 10
SCORING_PASSES = 0.2  # for each row's curvature
MOMENT_PASSES = 2  # for each class's curvature along each column
EIGENVECTOR_FACTORS = 10  # their cost, in Cholesky factors
MOST_OVERSAMPLING = 25


class Costs(NamedTuple):
    profile: Profile
    n: int  # rows on one device
    m: int  # columns, with the bias
    k: int
    entries_per_row: float | None  # None if dense
    words: int  # in a value: 1 for float32 and 2 for float64
    samples: bool  # whether NumPy can draw from the rows

    @property
    def pass_seconds(self) -> float:
        """For the objective and its gradient, and the rest of a step."""
        profile, n, m, k, entries_per_row, words, _ = self
        if entries_per_row is None:
            moving = (LINE_BYTES if k == 1 else PANEL_BYTES) / profile.bytes_per_s
            products = words * n * m * (4 * k / profile.matmul_flops_per_s + moving)
        else:
            products = n * entries_per_row * (GATHERS_PER_INDEX + k) * profile.gather_s
        vectors = VALUES_PER_PARAMETER * k * m * HOST.value_s
        return products + words * n * (k + 1) * profile.value_s + vectors + profile.launch_s

    def grams(self, n_rows: int, order: int, count: int = 1) -> float:
        """`count` Gram matrices of this order, from all rows or a sample."""
        profile = HOST if self.samples else self.profile
        per_entry = order / profile.matmul_flops_per_s + PANEL_BYTES / profile.bytes_per_s
        seconds = n_rows * order * self.words * per_entry + profile.launch_s / 2
        if n_rows < self.n:
            gathered = 0 if self.entries_per_row else n_rows * self.m / 2
            seconds += (gathered + 2 * self.n) * HOST.value_s + 2 * HOST.launch_s
        return SCORING_PASSES + count * seconds / self.pass_seconds

    def factors(self, order: int, count: int = 1) -> float:
        """Cholesky factors and their inverses, which NumPy makes."""
        seconds = order**3 * self.words / HOST.factor_flops_per_s + 2 * order**2 * HOST.value_s
        return count * (seconds + HOST.launch_s / 2) / self.pass_seconds

    def hessian(self, n_rows: int, order: int) -> float:
        return self.grams(n_rows, order) + self.factors(order)

    def shared_basis(self, n_rows: int) -> float:
        rotating = self.grams(n_rows, self.m, 3) + self.factors(self.m, EIGENVECTOR_FACTORS)
        return rotating + MOMENT_PASSES * n_rows / self.n

    def sample_rows(self, order: int, passes: float, count: int = 1) -> int:
        """As many as `passes` pay for, but enough to determine a matrix. Or all, if as quick."""
        least = 3 * order + 500
        if not self.samples or least >= self.n:
            return self.n
        price = self.grams(self.n, order, count)
        size = int(max(min(self.n * passes / price, MOST_OVERSAMPLING * least), least))
        return size if size < self.n and 1.1 * self.grams(size, order, count) < price else self.n
