"""Getting rows to the compiled epochs: at once if they fit in memory, or else a part at a time."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from scipy import sparse

from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params
from jax_linclass.core.step import TrainState, widened
from jax_linclass.functions import checked, operands
from jax_linclass.inputs import checks, sources
from jax_linclass.inputs.batch import Batch, Matrix
from jax_linclass.rows import staging
from jax_linclass.rows.dataset import Dataset
from jax_linclass.rows.sparse import from_csr, most_pieces, piece_counts
from jax_linclass.runtime import meshes
from jax_linclass.runtime.sizes import round_up
from jax_linclass.runtime.tracing import exact_arithmetic, has_tracer, to_host
from jax_linclass.training import checkpoint, sharded
from jax_linclass.training.epochs import Epochs, run_epochs
from jax_linclass.training.mixing import shuffled_reader
from jax_linclass.training.step import Method
from jax_linclass.training.watching import Watch


class Staged(NamedTuple):
    rows: Batch | sharded.Shards
    n_rows: int


@dataclass(frozen=True)
class Feed:
    key: PRNGKeyArray
    data: Dataset
    dtype: np.dtype
    batch_size: int
    method: Method
    options: dict  # any `l2`
    mean_weight: Matrix

    def run(
        self, state: TrainState, staged: Staged, epochs: int, watch: Watch | None = None
    ) -> tuple[TrainState, Epochs]:
        (rows, n_rows), mesh = staged, self.data.mesh
        settings = self.options, self.method, n_rows, epochs, self.batch_size, mesh
        result = run_epochs(self.key, state, rows, watch, *settings)
        return (
            to_host(result) if meshes.spans_processes(mesh) and not has_tracer(result) else result
        )

    def stage(self, batch: Batch) -> Staged:
        x, y, weight, offset = batch
        if offset is not None:
            raise ValueError("train takes no offsets. Use fit, or leave them out of the batches.")
        if weight is not None:
            weight = (weight / self.mean_weight).astype(self.dtype)
        n_rows, mesh = len(y) if self.data.streamed else self.data.n_rows, self.data.mesh
        if mesh is not None:
            return Staged(
                sharded.share_rows(Batch(x, y, weight), self.dtype, mesh, self.batch_size), n_rows
            )
        if sparse.issparse(x):
            sizes = piece_counts(x).sum(), most_pieces(x, self.batch_size)
            x = from_csr(x, self.dtype, *(round_up(int(size)) for size in sizes))
        elif isinstance(x, np.ndarray) and self.data.profile.cached:
            x = staging.pad(x, (1, n_rows), self.dtype)[0]
        else:
            x = operands.as_operand(x, self.dtype)
        return Staged(jax.device_put(Batch(x, y, weight)), n_rows)

    @contextmanager
    def parts(self, mapped: Batch | None) -> Iterator[Callable[[int], Generator]]:
        """A function that gives the parts of the epoch which starts at a given step."""
        if not self.data.streamed:
            whole = self.stage(next(self.data.chunks()))
            yield lambda _: (part for part in [whole])
            return
        seed = np.asarray(jax.random.key_data(self.key)).tolist()
        size = max(self.data.n_rows // self.data.n_chunks // self.batch_size, 1) * self.batch_size

        def stage(batch: Batch) -> Staged:
            # JAX's settings are per thread.
            with exact_arithmetic(self.dtype == np.float64), jax.default_device(self.data.device):
                return self.stage(batch)

        with shuffled_reader(self.data, mapped, seed) as read:
            yield lambda step: sources.read_ahead(
                map(stage, sources.regrouped(read(np.random.default_rng([*seed, step])), size))
            )

    def rough_loss(self, params: Params) -> Scalar:
        """The loss on the first few rows: a yardstick for divergence."""
        (x, y), loss = self._first_rows(), self.method.functions(self.options)[1]
        value = loss(widened(params), x, y, **(weights := self.even_weights(len(y))))
        if weights and self.method.loss_fn is not checked.loss and not has_tracer(value):
            point = checkpoint.made_up(widened(params), 0)
            lighter = weights | {"total_weight": 2 * len(y)}
            if 0 != loss(point, x, y, **weights) == loss(point, x, y, **lighter):
                raise ValueError(
                    "With weights or a mesh, loss_fn must weigh the rows by sample_weight and "
                    "divide their sum by total_weight, as `loss` does."
                )
        return value if has_tracer(value) else meshes.gather(self.data.mesh, value).max()

    def gradient_signature(self, params: Params) -> float:
        """The size of `grad_fn` on the first few rows, where every logit is about zero."""
        x, y = self._first_rows()
        ones = checkpoint.made_up(widened(params), 0)
        size = 1 + jnp.max(abs(x) @ ones.w)
        point = jax.tree.map(lambda part: part / size, ones)
        with exact_arithmetic(float64=False):
            gradient = self.method.functions(self.options)[0](
                point, x, y, **self.even_weights(len(y))
            )
        return float(sum(jnp.sum(jnp.abs(part) * weight) for part, weight in zip(gradient, ones)))

    def even_weights(self, n: int) -> dict:
        """The keywords that this run's functions get, for rows that all weigh the same."""
        if self.data.mesh is None and next(self.data.chunks()).sample_weight is None:
            return {}
        return {"sample_weight": np.ones(n, self.dtype), "total_weight": n}

    def _first_rows(self) -> tuple[Matrix, Matrix]:
        x, y, *_ = next(self.data.chunks())
        if not checks.is_bcoo(x):
            x, y = x[:256], y[:256]
        return operands.as_operand(x, self.dtype), y

    def identity(self, state: TrainState) -> Iterator[object]:
        """What decides a run, but for its length and for the functions that it was given."""
        options = self.options | operands.given(kind=self.method.kind)
        yield jax.random.key_data(self.key), state, self.batch_size, repr(sorted(options))
        l2, own_type = options.get("l2"), jax.dtypes.canonicalize_dtype(state.params.w.dtype)
        yield l2 if l2 is None else l2.astype(own_type), options.get("kind")
        ones = jax.tree.map(jnp.ones_like, state.params)
        moved = checkpoint.bowl_step(state, ones, self.method.optimizer, bowed=False)
        # Rounded, since another machine may resume the run.
        sizes = (np.abs(after - before).max() for after, before in zip(moved.params, state.params))
        yield repr([f"{size:.3e}" for size in sizes])
        yield from self.data.chunks()
        yield None if self.method.bias else "no bias"


def mean_weight(data: Dataset) -> Matrix:
    weights = (chunk.sample_weight for chunk in data.chunks())
    first = next(weights)
    if first is None or has_tracer(first):
        return 1 if first is None else first.mean()
    total = sum(np.sum(np.asarray(weight), dtype=float) for weight in chain([first], weights))
    checks.check_some_weight(total := meshes.gather(data.mesh, total).sum())
    return total / data.n_rows
