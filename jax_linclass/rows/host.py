"""Rows that NumPy and SciPy work on where they lie, a block for each thread at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jax_linclass.core.arrays import Array
from jax_linclass.inputs.batch import Batch, Matrix, take
from jax_linclass.rows.block import Block, Labelled
from jax_linclass.rows.design import Columns, Explicit, Implicit, written_out
from jax_linclass.rows.host_sparse import HostSparse
from jax_linclass.rows.picked import by_columns, pick
from jax_linclass.rows.staging import LARGEST_COPY, pad, row_entries, shifted_csr
from jax_linclass.runtime.profile import HOST
from jax_linclass.runtime.threads import by_thread, in_threads, n_threads
from jax_linclass.runtime.trees import Reduction, total

T = TypeVar("T")

FEWEST_ROWS_PER_LOGIT, ENOUGH_ROWS = 32, 256  # in a block, or adding up results would cost more
SPARSE_BLOCK_GRADIENTS = 32  # a sparse block must be this large beside its gradient, likewise
LARGEST_SMALL = 2**20  # entries; a larger x is not copied just to save calls


@dataclass(frozen=True)
class HostRows:
    blocks: tuple[Block, ...]  # that suit the cache
    source: Batch  # all the rows, to pick among, with a dense x as it came
    unit: Matrix  # (d,), in the type of the blocks
    shift: Matrix  # (d,), that is still to be taken from the source's x, or None
    cache: dict = field(default_factory=dict)  # of what all weightings of these rows share

    @property
    def host(self) -> "HostRows":
        return self

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.source.x, HostSparse)

    def reduce(
        self, fn: Callable[..., T], *args: object, op: Reduction = "sum", copies: bool = False
    ) -> T:
        if len(self.blocks) == 1:
            return fn(self._ready(self.blocks[0]), *args)

        def over(blocks: Sequence[Block]) -> T:
            return total((fn(self._ready(block), *args) for block in blocks), op)

        # Handing the interpreter from thread to thread costs more than a short pass gains.
        short = len(self.blocks) == 2 and not (copies or self.is_sparse)
        return over(self.blocks) if short else total(by_thread(over, self.blocks), op)

    def map(self, fn: Callable[..., Array], *args: object) -> Matrix:
        """`fn`'s values for every row, which run along their last axis."""
        parts = in_threads(lambda block: fn(self._ready(block), *args), self.blocks)
        return np.concatenate(parts, axis=-1)

    @property
    def lengths(self) -> Float[Array, " n"]:
        """A rare dummy column has a small scale, so its rows are long."""
        if "lengths" not in self.cache:
            ones: Matrix = np.ones((1, len(self.unit) + 1), self.unit.dtype)
            self.cache["lengths"] = self.map(lambda block: block.design.absolute().times(ones)[0])
        return self.cache["lengths"]

    def take(self, places: Matrix) -> Block:
        return _block(take(self.source, places), self.unit, self.shift, not self.is_sparse)

    def with_blocks(self, blocks: Sequence[Block]) -> "HostRows":
        """For sums over some other blocks."""
        return HostRows(tuple(blocks), self.source, self.unit, self.shift)

    def in_blocks_of(self, size: int) -> "HostRows":
        """Or of fewer rows, so that each thread has one."""
        n = len(self.source.y)
        if len(self.blocks[0].y) >= (size := min(size, -(-n // n_threads()))):
            return self
        parts = (take(self.source, slice(*ends)) for ends in pairwise([*range(0, n, size), n]))
        return self.with_blocks([_block(part, self.unit, None, False) for part in parts])

    def scaled(self, unit: Matrix, k: int) -> "HostRows":
        """With each column times its unit. Blocks that were written out are used up."""

        def scaled(block: Block) -> Block:
            design: Matrix = block.design
            if isinstance(design, Implicit):
                return block._replace(design=Implicit(design.x, unit))
            design.transposed[:-1] *= unit[:, None]
            return block._replace(shares=block.targets(k)) if k <= len(unit) + 8 else block

        return HostRows(tuple(map(scaled, self.blocks)), self.source, unit, self.shift)

    def restricted(self, columns: Columns) -> "HostRows":
        """For products with a few of the columns."""

        def restricted(block: Block) -> Block:
            return block._replace(design=self._ready(block).design.restricted(columns))

        return HostRows(tuple(in_threads(restricted, self.blocks)), self.source, self.unit, None)

    def picked(self, places: Int[Array, "k chosen"], used: Matrix) -> "HostRows":
        """The same for sparse rows, with columns of its own for each class."""
        if "columns" not in self.cache:
            whole: list = [block.design for block in self.blocks]
            self.cache["columns"] = in_threads(by_columns, whole)
        designs = in_threads(lambda columns: pick(columns, places, used), self.cache["columns"])
        return self.with_blocks([Block(a, *block[1:]) for a, block in zip(designs, self.blocks)])  # type: ignore[arg-type]

    def reweighted(self, lines: Labelled) -> "HostRows":
        weight, y = (a if a is None else np.asarray(a, self.unit.dtype) for a in lines)
        source = Batch(self.source.x, self.source.y if y is None else y, weight, self.source.offset)
        blocks, start = [], 0
        for block in self.blocks:
            own = take(source._replace(x=None), slice(start, start := start + len(block.y)))
            shares = block.shares if y is None else None
            weight = np.ascontiguousarray(own.sample_weight.T)
            blocks.append(Block(block.design, own.y, weight, own.offset, shares))
        return HostRows(tuple(blocks), source, self.unit, self.shift, self.cache)

    def _ready(self, block: Block) -> Block:
        """With x shifted and cast, if that was left to each pass."""
        if not isinstance(design := block.design, Implicit) or self.is_sparse:
            return block
        if self.shift is None and design.x.dtype == self.unit.dtype:
            return block
        x = pad(design.x, (1, len(design.x)), self.unit.dtype, shift=self.shift)[0]
        return block._replace(design=Implicit(x, design.unit))


def host_rows(batch: Batch, shift: Matrix, dtype: np.dtype, k: int, copies: bool) -> HostRows:
    """If x is read often enough for `copies` to pay, it is written out where it is small, or must
    be shifted or cast and is not huge."""
    x = batch.x if sparse.issparse(batch.x) else np.asarray(batch.x)
    parts, left = _parts(x, k), shift if shift.any() else None
    if sparse.issparse(x):
        x, left, copies = HostSparse(shifted_csr(x, shift)).astype(dtype), None, False
    elif x.size > LARGEST_SMALL:
        usable = left is None and x.dtype == dtype and x.flags.forc
        copies = copies and not usable and x.size * dtype.itemsize <= LARGEST_COPY
    weight = np.ones(x.shape[0], dtype) if batch.sample_weight is None else batch.sample_weight
    rest = (a if a is None else np.asarray(a, dtype) for a in (batch.y, weight, batch.offset))
    source, unit = Batch(x, *rest), np.ones(x.shape[1], dtype)
    blocks = in_threads(lambda part: _block(take(source, part), unit, left, copies), parts)
    return HostRows(tuple(blocks), source, unit, left)


def _block(batch: Batch, unit: Matrix, shift: Matrix, explicit: bool) -> Block:
    design = Explicit(written_out(batch.x, unit, shift)) if explicit else Implicit(batch.x, unit)
    return Block(design, batch.y, batch.sample_weight.T, batch.offset)


def _parts(x: Matrix, k: int) -> list[slice]:
    """Blocks of equal work, as many for each thread."""
    (n, d), is_sparse = x.shape, sparse.issparse(x)
    entries = (x.nnz * k if is_sparse else n * d) + n * row_entries(0, k)
    if entries <= HOST.cache_entries:
        return [slice(0, n)]
    most = n // min(FEWEST_ROWS_PER_LOGIT * k, ENOUGH_ROWS)
    if is_sparse:
        most = min(most, (x.nnz + n * row_entries(0, k)) // (SPARSE_BLOCK_GRADIENTS * k * d))
    count, threads = min(-(-entries // HOST.cache_entries), most), n_threads()
    count = threads * max(-(-count // threads), 1)
    bounds = np.arange(count + 1) * (n + (x.nnz if is_sparse else 0)) // count
    bounds = np.searchsorted(np.arange(n + 1) + x.indptr, bounds) if is_sparse else bounds
    return [slice(*ends) for ends in pairwise(np.unique(bounds).tolist())]
