"""A run that the host drives a part at a time, for streams, checkpoints and progress."""

import itertools
import os
from collections.abc import Callable
from contextlib import closing

import jax
import numpy as np
from jax.sharding import Mesh

from jax_linclass.core.step import TrainState
from jax_linclass.inputs.batch import Batch
from jax_linclass.runtime import meshes
from jax_linclass.runtime.tracing import to_host
from jax_linclass.runtime.trees import stacked
from jax_linclass.training import checkpoint as checkpoints
from jax_linclass.training.checkpoint import Progress
from jax_linclass.training.epochs import Epochs
from jax_linclass.training.feed import Feed
from jax_linclass.training.history import MISMATCH
from jax_linclass.training.watching import Watch, after_epoch


def run_stepwise(
    feed: Feed,
    mapped: Batch | None,
    start: TrainState,
    watch: Watch,
    epochs: int,
    path: str | os.PathLike | None,
    report: Callable[[int, float], None] | None,
) -> tuple[TrainState, Epochs]:
    """It ends early if the gradient is wrong or the loss is not finite."""
    run = Progress(start, [], [], [], watch.first_best(start))
    if path is not None:
        path = f"{path}.{jax.process_index()}" if meshes.spans_processes(feed.data.mesh) else path
        run, save = _resumed(feed, run, watch, path)
        if run.log and run.log[-1][0] >= epochs:
            raise ValueError(f"{path} is already past epoch {epochs}. Ask for more epochs.")
    with feed.parts(mapped) as parts:
        for epoch in range(int(run.log[-1][0]) if run.log else 0, epochs):
            done = [line for line in run.log if line[0] == epoch]
            n_rows = sum(line[1] for line in done)
            first_step = int(run.state.step) - sum(
                -(-int(line[1]) // feed.batch_size) for line in done
            )
            with closing(parts(first_step)) as coming:
                for rows in itertools.islice(coming, len(done), None):
                    state, (*fields, _, _) = feed.run(run.state, rows, 1)
                    line = epoch, rows.n_rows, *(float(field[0]) for field in fields)
                    run = run._replace(state=state, log=[*run.log, line])
                    n_rows = n_rows + rows.n_rows
                    if n_rows == feed.data.n_rows:
                        best, seen = after_epoch(watch, state, run.best)
                        run = run._replace(seen=[*run.seen, to_host(seen)], best=best)
                    run = run if path is None else save(run)
            loss, error, _ = _by_epoch(run.log)
            if not np.isfinite(loss[-1]) or error[-1] > MISMATCH:
                break
            if report is not None:
                report(epoch + 1, float(loss[-1]))
            if not watch.goes_on(run.best):
                break
    last = run.state if run.best is None else run.best.state
    columns, stack = _by_epoch(run.log), stacked(run.seen) if run.seen else None
    return last, Epochs(*columns, stack, np.ones(len(columns[0]), bool))  # type: ignore[arg-type]


def _resumed(
    feed: Feed, fresh: Progress, watch: Watch, path: str | os.PathLike
) -> tuple[Progress, Callable[[Progress], Progress]]:
    """What the file holds of this very run, and a function that signs and saves more."""
    start, optimizer = fresh.state, feed.method.optimizer
    identity = feed.identity(start)
    if watch.validation is not None or watch.patience is not None:
        identity = itertools.chain(identity, [watch.validation, watch.patience is None])
    if watch.eval_params is not None:
        identity = itertools.chain(identity, [True])
    fingerprint = checkpoints.fingerprint(identity)
    sample = to_host(watch.see(start._replace(params=checkpoints.made_up(start.params, 0))))
    run = checkpoints.resume(path, fingerprint, fresh, sample)
    saved, signatures, rehearsal = run.signatures, [feed.gradient_signature(start.params)], start
    if np.ptp(meshes.gather(feed.data.mesh, len(run.log))):
        run = _catch_up(feed.data.mesh, run, sample)

    def sign(last_step: float) -> None:
        nonlocal rehearsal
        rehearsal, signature = checkpoints.rehearse(rehearsal, int(last_step), optimizer)
        signatures.append(float(signature))

    def save(run: Progress) -> Progress:
        sign(run.log[-1][-1])
        checkpoints.save(path, fingerprint, run := run._replace(signatures=signatures), sample)
        return run

    for *_, last_step in run.log:
        sign(last_step)
    checkpoints.check_signatures(path, saved, signatures)
    return run, save


def _catch_up(mesh: Mesh | None, run: Progress, sample: object) -> Progress:
    """Processes can be killed between their saves. All go on from the one that got furthest."""
    lengths = meshes.gather(mesh, len(run.log))
    missing = lengths.max() - len(run.log)  # across processes, each part is an epoch
    own = (
        run.state,
        np.array(run.log + [(0.0,) * 5] * missing),
        run.seen + [sample] * (lengths.max() - len(run.seen)),
        run.best,
    )
    state, log, seen, best = jax.tree.map(lambda a: meshes.gather(mesh, a)[lengths.argmax()], own)
    return Progress(state, [*map(tuple, log)], run.signatures, seen, best)


def _by_epoch(log: list[tuple]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    epoch, rows, loss, error, step = np.array(log).T
    starts = np.flatnonzero(np.diff(epoch, prepend=-1))
    loss = np.add.reduceat(rows * loss, starts) / np.add.reduceat(rows, starts)
    return loss, np.maximum.reduceat(error, starts), np.maximum.reduceat(step, starts).astype(int)
