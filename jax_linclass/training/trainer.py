"""Getting rows to the compiled epochs: at once if they fit in memory, or else a part at a time."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from scipy import sparse

from jax_linclass.core import descent, gradients
from jax_linclass.core.descent import TrainState
from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params
from jax_linclass.data import checked, checks, devices, staging, streams
from jax_linclass.data.checks import Batch
from jax_linclass.data.dataset import Dataset
from jax_linclass.data.sizes import round_up
from jax_linclass.data.sparse import from_csr, most_pieces, piece_counts
from jax_linclass.data.tracing import exact_arithmetic, has_tracer, to_host
from jax_linclass.training import checkpoint, sharded
from jax_linclass.training.shuffling import shuffled_reader


class Staged(NamedTuple):
    rows: Batch | sharded.Shards
    n_rows: int


@dataclass
class Trainer:
    key: PRNGKeyArray
    data: Dataset
    dtype: np.dtype
    batch_size: int
    settings: dict[str, Any]  # for `descent.train_step`

    def run(self, state: TrainState, staged: Staged, epochs: int) -> tuple[TrainState, tuple]:
        """The new state, and each epoch's loss, gradient error and last step."""
        rows, n_rows = staged
        settings = {"epochs": epochs, "batch_size": self.batch_size, **self.settings}
        first_step = state.step
        if isinstance(rows, sharded.Shards):
            state, metrics = sharded.train(
                self.key, state, rows, n_rows, self.data.mesh, **settings
            )
        else:
            x, y, weight, _ = rows
            state, metrics = descent.train(self.key, state, x, y, sample_weight=weight, **settings)
        if devices.spans_processes(self.data.mesh) and not has_tracer(state):
            state, metrics = to_host((state, metrics))
        steps = np.arange(1, epochs + 1, dtype=np.int32) * -(-n_rows // self.batch_size)
        return state, (*metrics, first_step + steps)

    def stage(self, batch: Batch) -> Staged:
        x, y, weight, offset = batch
        if offset is not None:
            raise ValueError("train takes no offsets. Use fit, or leave them out of the batches.")
        if weight is not None:
            weight = (weight / self._mean_weight).astype(self.dtype)
        n_rows, mesh = len(y) if self.data.streamed else self.data.n_rows, self.data.mesh
        if mesh is not None:
            return Staged(
                sharded.share_rows(Batch(x, y, weight), self.dtype, mesh, self.batch_size), n_rows
            )
        if sparse.issparse(x):
            sizes = piece_counts(x).sum(), most_pieces(x, self.batch_size)
            x = from_csr(x, self.dtype, *(round_up(int(size)) for size in sizes))
        elif isinstance(x, np.ndarray):
            x = staging.pad(x, (1, n_rows), self.dtype)[0]
        else:
            x = checked.as_operand(x, self.dtype)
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
        _ = self._mean_weight  # its pass over the source must not overlap another

        def stage(batch: Batch) -> Staged:
            with exact_arithmetic(self.dtype == np.float64):  # JAX's settings are per thread
                return self.stage(batch)

        with shuffled_reader(self.data, mapped, seed) as read:
            yield lambda step: streams.read_ahead(
                map(stage, streams.regrouped(read(np.random.default_rng([*seed, step])), size))
            )

    def rough_loss(self, params: Params, options: dict) -> Scalar:
        """The loss on the first few rows: a yardstick for divergence."""
        value = gradients.loss(params, *self._first_rows(), **options)
        return value if has_tracer(value) else devices.gather(self.data.mesh, value).max()

    def gradient_signature(self, params: Params, options: dict) -> float:
        """The size of `grad_fn` on the first few rows, where every logit is about zero."""
        x, y = self._first_rows()
        ones = checkpoint.made_up(descent.widened(params), 0)
        size = 1 + jnp.max(abs(x) @ ones.w)
        point = jax.tree.map(lambda part: part / size, ones)
        weights = {"sample_weight": np.ones(len(y), self.dtype), "total_weight": len(y)}
        weighted = self.data.mesh is not None or next(self.data.chunks()).sample_weight is not None
        with exact_arithmetic(float64=False):
            gradient = self.settings["grad_fn"](
                point, x, y, **(weights if weighted else {}), **options
            )
        return float(sum(jnp.sum(jnp.abs(part) * weight) for part, weight in zip(gradient, ones)))

    def _first_rows(self) -> tuple[Any, Any]:
        x, y, *_ = next(self.data.chunks())
        if not checks.is_bcoo(x):
            x, y = x[:256], y[:256]
        return checked.as_operand(x, self.dtype), y

    def identity(self, state: TrainState, options: dict) -> Iterator[Any]:
        """What decides a run, but for its length and for the functions that it was given."""
        optimizer = self.settings["optimizer"]
        yield jax.random.key_data(self.key), state, self.batch_size, repr(sorted(options))
        l2, own_type = options.get("l2"), jax.dtypes.canonicalize_dtype(state.params.w.dtype)
        yield l2 if l2 is None else l2.astype(own_type), options.get("kind")
        ones = jax.tree.map(jnp.ones_like, state.params)
        moved, *_ = descent.update(state, lambda p: p.w.sum() + p.b.sum(), ones, optimizer)
        # Rounded, since another machine may resume the run.
        yield repr(
            [
                f"{np.abs(after - before).max():.3e}"
                for after, before in zip(moved.params, state.params)
            ]
        )
        yield from self.data.chunks()

    @cached_property
    def _mean_weight(self) -> Any:
        weights = (chunk.sample_weight for chunk in self.data.chunks())
        first = next(weights)
        if first is None:
            return 1
        if has_tracer(first):
            return first.mean()
        total = np.sum(np.asarray(first), dtype=float) + sum(
            np.sum(w, dtype=float) for w in weights
        )
        total = devices.gather(self.data.mesh, total).sum()
        checks.check_some_weight(total)
        return total / self.data.n_rows
