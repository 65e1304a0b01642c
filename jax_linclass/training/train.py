"""`train`: epochs of minibatch descent, on rows wherever they are."""

import itertools
import os
from collections.abc import Callable
from contextlib import closing

import jax
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jax_linclass.core.model import Params
from jax_linclass.core.step import TrainState
from jax_linclass.functions import checked
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Features, Numbers, Source
from jax_linclass.rows.dataset import open_dataset
from jax_linclass.runtime import meshes
from jax_linclass.runtime.explicit import on_any_mesh
from jax_linclass.runtime.tracing import has_tracer, is_traced
from jax_linclass.training import checkpoint as checkpoints
from jax_linclass.training.feed import Feed, mean_weight
from jax_linclass.training.history import MISMATCH, History, check_run, record
from jax_linclass.training.step import Method, check_settings, check_state


@on_any_mesh
def train(
    key: PRNGKeyArray,
    state: TrainState,
    x: Features | Source,
    y: Numbers | None = None,
    *,
    optimizer: optax.GradientTransformation,
    epochs: int = 10,
    batch_size: int = 256,
    sample_weight: Numbers | None = None,
    verify: bool = True,
    grad_fn: Callable[..., Params] = checked.grad,
    precision: str = "highest",
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike | None = None,
    progress: Callable[[int, float], None] | None = None,
    l2: Numbers | None = None,
    kind: str | None = None,
) -> tuple[TrainState, History]:
    """Shuffled minibatch epochs that use every row once each. The last batch may be short.

    The same key gives the same result, and two runs of 5 epochs equal one of 10. Arguments that
    are not listed here are those of `train_step`.

    Args:
        x: (n, d), dense, sparse or memory-mapped. Or, with no `y`, batches as for `fit`.
        verify: whether to check the gradient against `jax.grad` once an epoch.
        mesh: devices to share the rows among. Across processes, each passes its own rows.
        checkpoint: a file that is kept up to date, and from which the same call resumes.
        progress: called after each epoch with its number and its loss.

    Raises:
        TrainingError: for a wrong gradient or a diverged run. Under a trace, read `History`.

    >>> import jax_linclass as lc
    >>> sgd, x, y = optax.sgd(0.5), [[-1.0], [0.0], [1.0], [2.0]], [0, 1, 0, 1]
    >>> state = lc.init_state(lc.init_params(1, 2), sgd)
    >>> state, history = train(jax.random.key(0), state, x, y, optimizer=sgd, epochs=50)
    >>> print(f"{history.loss[0]:.3f} {history.loss[-1]:.3f} {lc.fit(x, y).objective:.3f}")
    0.693 0.587 0.587
    """
    for name, count in (("epochs", epochs), ("batch_size", batch_size)):
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a whole number from 1 up, not {count}.")
    check_state(state)
    batch = Batch(x, y, sample_weight)
    traced = is_traced(key, state, batch if y is not None else None, l2)
    data = open_dataset(batch, max(np.shape(state.params.b)[-1], 2), mesh, False, traced)
    method = Method(optimizer, verify, grad_fn, precision, kind)
    data = data.on_device()
    dtype, options = check_settings(state, data.n_features, method, l2)
    feed = Feed(key, data, dtype, int(batch_size), method, options, mean_weight(data))
    first_loss = feed.rough_loss(state.params)

    def judge(state: TrainState, fields: tuple) -> History:
        history = record(*fields, first_loss, state.params)
        if not has_tracer(history):
            if not np.isfinite(history.loss).all():
                data.find_bad_value()
            check_run(history, verify, finished=len(history.loss) == epochs)
        return history

    if not data.streamed and checkpoint is None and progress is None:
        state, fields = feed.run(state, feed.stage(next(data.chunks())), int(epochs))
        return state, judge(state, fields)
    if traced:
        raise ValueError("checkpoint and progress work only outside jit and vmap.")
    if checkpoint is not None and meshes.spans_processes(data.mesh):
        checkpoint = f"{checkpoint}.{jax.process_index()}"

    log: list[tuple] = []
    if checkpoint is not None:
        run = checkpoints.fingerprint(feed.identity(state))
        signatures = [feed.gradient_signature(state.params)]
        rehearsal, (state, log, saved) = state, checkpoints.resume(checkpoint, run, state)
        if np.ptp(meshes.gather(data.mesh, len(log))):
            state, log = _catch_up(data.mesh, state, log)
        for *_, last_step in log:
            rehearsal, signature = checkpoints.rehearse(rehearsal, int(last_step), optimizer)
            signatures.append(float(signature))
        checkpoints.check_signatures(checkpoint, saved, signatures)
        if log and log[-1][0] >= epochs:
            raise ValueError(f"{checkpoint} is already past epoch {epochs}. Ask for more epochs.")
    mapped = checks.as_batch(*batch) if data.streamed and y is not None else None
    with feed.parts(mapped) as parts:
        for epoch in range(int(log[-1][0]) if log else 0, epochs):
            done = [line for line in log if line[0] == epoch]
            first_step = int(state.step) - sum(-(-int(line[1]) // batch_size) for line in done)
            with closing(parts(first_step)) as coming:
                for rows in itertools.islice(coming, len(done), None):
                    state, fields = feed.run(state, rows, 1)
                    log.append((epoch, rows.n_rows, *(float(field[0]) for field in fields)))
                    if checkpoint is not None:
                        rehearsal, signature = checkpoints.rehearse(
                            rehearsal, int(state.step), optimizer
                        )
                        signatures.append(float(signature))
                        checkpoints.save(
                            checkpoint, run, checkpoints.Progress(state, log, signatures)
                        )
            loss, error, _ = fields = _by_epoch(log)
            if not np.isfinite(loss[-1]) or error[-1] > MISMATCH:
                judge(state, fields)
            if progress is not None:
                progress(epoch + 1, float(loss[-1]))
    return state, judge(state, _by_epoch(log))


def _catch_up(mesh: Mesh | None, state: TrainState, log: list[tuple]) -> tuple[TrainState, list]:
    """Processes can be killed between their saves. All go on from the one that got furthest."""
    lengths = meshes.gather(mesh, len(log))
    padded = np.zeros((lengths.max(), 5))
    padded[: len(log)] = np.reshape(log, (-1, 5))
    state, padded = jax.tree.map(
        lambda a: meshes.gather(mesh, a)[lengths.argmax()], (state, padded)
    )
    return state, [tuple(line) for line in padded]


def _by_epoch(log: list[tuple]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    epoch, rows, loss, error, step = np.array(log).T
    starts = np.flatnonzero(np.diff(epoch, prepend=-1))
    loss = np.add.reduceat(rows * loss, starts) / np.add.reduceat(rows, starts)
    return loss, np.maximum.reduceat(error, starts), np.maximum.reduceat(step, starts).astype(int)
