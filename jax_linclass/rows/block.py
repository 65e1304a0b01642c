"""All that the solver knows of its data: blocks of rows, and sums over them.

Dense or sparse decides how a block multiplies. On the host, on devices or streamed decides how the
results from the blocks add up.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from jaxtyping import Float, Shaped

from jax_linclass.core import losses
from jax_linclass.core.arrays import Array, namespace
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.design import Design
from jax_linclass.runtime.trees import Reduction

if TYPE_CHECKING:
    from jax_linclass.rows.host import HostRows

T = TypeVar("T")


class Block(NamedTuple):
    """Some rows. Padding has weight zero."""

    design: Design
    y: Shaped[Array, "rows *K"]  # or (rows, fits, 1), if each fit has labels of two classes
    weight: Float[Array, "*fits rows"]
    offset: Float[Array, "rows k"] | None
    shares: Float[Array, "k rows"] | None = None  # `targets`, if they are worth keeping
    inflation: Float[Array, " rows"] | None = None  # in a sample: `weight` over the row's own

    def logits(self, theta: Float[Array, "k *fits m"]) -> Float[Array, "k *fits rows"]:
        z = self.design.times(theta)
        if self.offset is None:
            return z
        return z + self.offset.T.reshape(len(z), *[1] * (z.ndim - 2), -1)

    def targets(self, k: int) -> Float[Array, "k *fits rows"]:
        """The labels, in the shape of k logits."""
        if self.y.ndim == 3:
            return self.y.T
        shares = self.shares
        if shares is None:
            shares = losses.targets(self.y, namespace(self.weight).zeros((k, 1), self.weight.dtype))
        return shares if self.weight.ndim == 1 else shares[:, None]


class Labelled(NamedTuple):
    """Weights, and perhaps labels of two classes, in place of the rows' own."""

    weight: Matrix
    y: Matrix = None


class Rows(Protocol):
    @property
    def host(self) -> "HostRows | None":
        """The same rows where NumPy can pick among them, if it can."""

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", copies: bool = False
    ) -> T:
        """The sum or maximum of `fn(block, *args)` over all rows.

        A function that makes `copies` of x gets blocks that are small enough for that.
        """
