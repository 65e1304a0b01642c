"""All that the solver knows of its data: blocks of rows, their products, and sums over them.

Dense or sparse decides how a block multiplies. Resident, sharded or streamed decides how the
results from the blocks add up.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol, TypeVar

from jaxtyping import Array, Float, Int, Shaped

from jax_linclass.core.arrays import namespace
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.sparse import Sparse
from jax_linclass.runtime.arrays import on_host, times_transposed
from jax_linclass.runtime.batching import Lanes, as_lines
from jax_linclass.runtime.control import Reduction

T = TypeVar("T")

MOST_DENSE_COLUMNS = 64


class Block(NamedTuple):
    """Some rows. Padding has weight zero."""

    x: Matrix  # (rows, d), an array or `Sparse`
    y: Shaped[Array, "rows *K"]
    weight: Float[Array, " rows"]
    offset: Float[Array, "rows k"] | None
    length: Float[Array, " rows"] | None = None  # see `Rows.with_lengths`


class Labelled(NamedTuple):
    """Weights, and perhaps labels of two classes, in place of the rows' own."""

    weight: Matrix
    y: Matrix = None

    def applied(self, block: Block, staged: Callable[[Matrix], Matrix]) -> Block:
        given = {name: staged(part) for name, part in self._asdict().items() if part is not None}
        return block._replace(**given)


class Stack(Protocol):
    """All the rows on one device, for work that picks among them."""

    def map(self, fn: Callable[[Block], T]) -> T:
        """`fn`'s values for every row, which run along their last axis."""

    def take(self, places: Int[Array, " m"]) -> Block:
        """Distinct rows, dense."""


# What a function is given. A "block" fits in cache, for work that makes copies of x. A "slab" of
# blocks is for products alone, which need no copy. A "stack" is a `Stack`.
Grain = Literal["block", "slab", "stack"]


class Rows(Protocol):
    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", grain: Grain = "slab"
    ) -> T:
        """The sum or maximum of `fn(block, *args)` over all rows."""

    def with_lengths(self, fn: Callable[..., Array], *args: object) -> "Rows":
        """The same rows with `fn(block, *args)` as their lengths, if there is room for them."""

    def thinned(self, fn: Callable[..., Block], *args: object, size: int) -> "Rows":
        """Only the block `fn(stack, *args, size)` from each stack, if that saves time."""


def times_rows(w: Float[Array, "k d"], x: Matrix) -> Float[Array, "k rows"]:
    """w @ x.T. With rows on the last axis, a softmax over few classes vectorises well."""
    if isinstance(w, Lanes):
        return as_lines(lambda lines: times_rows(lines, x), w)  # type: ignore
    if isinstance(x, Sparse):
        return x.times_transposed(w)
    if on_host(w) and 1 < len(w) < x.shape[1]:  # BLAS is quicker this way round
        return (x @ w.T.copy()).T.copy()
    return times_transposed(w, x)


def dense_columns(x: Matrix, columns: Int[Array, " m"]) -> Float[Array, "rows m"]:
    """Distinct columns of a block, in ascending order."""
    if not len(columns):
        return namespace(columns).zeros((x.shape[0], 0), bool)
    if isinstance(x, Sparse):
        return x.columns(columns).dense()
    return x if len(columns) == x.shape[1] else x[:, columns]


def some_columns(x: Matrix, columns: Int[Array, " m"]) -> Matrix:
    """The same, but many columns of a sparse matrix stay sparse."""
    if isinstance(x, Sparse) and len(columns) > MOST_DENSE_COLUMNS:
        return x if len(columns) == x.shape[1] else x.columns(columns)
    return dense_columns(x, columns)
