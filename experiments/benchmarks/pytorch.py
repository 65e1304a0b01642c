"""`fit` against torch.optim.LBFGS and `train` against torch.optim.SGD, on whatever device there is.

It needs no data, and prints the table for docs/figures.md. Both sides start with x on the device.
"""

import argparse
import contextlib
import os
import platform
import time
from collections.abc import Callable
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the two share the device

import jax
import numpy as np
import optax
import torch

import jax_linclass as lc
from jax_linclass import bench

ARRIVED = 1e-6
CHUNK_ROWS = 2**17  # so that the logits of a large problem fit in memory
HISTORIES = (10, 100)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def clock() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_of(call: Callable) -> tuple[float, object]:
    start = clock()
    result = jax.block_until_ready(call())
    return clock() - start, result


def objective(
    w: torch.Tensor, b: torch.Tensor, x: torch.Tensor, y: torch.Tensor, l2: float
) -> torch.Tensor:
    """In the type of `w`. Where `w` asks for it, the gradient is left behind too."""
    parts = [l2 / 2 * w.square().sum()]
    if w.requires_grad:
        parts[0].backward()
    for rows, labels in zip(x.split(CHUNK_ROWS), y.split(CHUNK_ROWS)):
        z = torch.addmm(b, rows.to(w.dtype), w)
        parts.append(torch.nn.functional.cross_entropy(z, labels, reduction="sum") / len(y))
        if w.requires_grad:
            parts[-1].backward()
    return sum(part.detach() for part in parts)


def zeros(d: int, n_classes: int) -> list[torch.Tensor]:
    return [torch.zeros(s, device=DEVICE, requires_grad=True) for s in ((d, n_classes), n_classes)]


class StopError(Exception):
    pass


def lbfgs(
    data: tuple, l2: float, excess: Callable, history: int, cap: float
) -> tuple[float, float]:
    """Its seconds and its excess. The clock stands still while each point is judged."""
    (w, b), spent, least = zeros(data[0].shape[1], int(data[1].max()) + 1), 0.0, np.inf
    optimizer = torch.optim.LBFGS(
        [w, b], 1, 10**6, None, 0, 0, history_size=history, line_search_fn="strong_wolfe"
    )

    def closure() -> torch.Tensor:
        nonlocal start, spent, least
        spent += clock() - start
        least = min(least, excess(w.detach(), b.detach()))
        if least <= ARRIVED or spent > cap:
            raise StopError
        start = clock()
        optimizer.zero_grad()
        return objective(w, b, *data, l2)

    start = clock()
    with contextlib.suppress(StopError):
        optimizer.step(closure)  # which returns once rounding leaves it no step
    return spent, least


def sgd_epoch(x: torch.Tensor, y: torch.Tensor, l2: float, batch_size: int) -> None:
    w, b = zeros(x.shape[1], int(y.max()) + 1)
    optimizer = torch.optim.SGD([{"params": [w], "weight_decay": l2}, {"params": [b]}], lr=0.1)
    for rows in torch.randperm(len(y), device=DEVICE).split(batch_size):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(torch.addmm(b, x[rows], w), y[rows]).backward()
        optimizer.step()


def row(*cells: str | float) -> None:
    texts = (cell if isinstance(cell, str) else f"{cell:.3g} s" for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = "1280000x768x1000" if DEVICE == "cuda" else "40000x256x200"
    parser.add_argument("--shape", default=usual, help="ROWSxFEATURESxCLASSES")
    parser.add_argument("--cap", type=float, default=120, help="seconds for each run of the peer")
    options = parser.parse_args()
    if (jax.default_backend() == "cpu") != (DEVICE == "cpu"):
        raise SystemExit(
            f"JAX is on {jax.default_backend()} and PyTorch on {DEVICE}: no fair race."
        )
    n, d, n_classes = map(int, options.shape.split("x"))
    if n_classes < 3:
        parser.error("The race is for softmax: give three classes or more.")
    (x, y), l2 = bench.embeddings(n, d, n_classes), 3 / n
    ours, theirs = (
        jax.device_put((x, y)),
        (torch.as_tensor(x).to(DEVICE), torch.as_tensor(y).long().to(DEVICE)),
    )

    def exact(w: object, b: object) -> float:
        return float(
            objective(*(torch.as_tensor(a).double().to(DEVICE) for a in (w, b)), *theirs, l2)
        )

    first, result = seconds_of(partial(lc.fit, *ours, l2))
    later = np.median([seconds_of(partial(lc.fit, *ours, l2))[0] for _ in range(3)])
    least = exact(*result.params) - float(result.gap) / 2  # within 5e-8 of it, as proved

    name = torch.cuda.get_device_name() if DEVICE == "cuda" else f"{platform.machine()} CPU"
    print(
        f"{options.shape} on {name}, with JAX {jax.__version__} and PyTorch {torch.__version__}\n"
    )
    row("work", "PyTorch", "ours, first call", "ours, later", "later call's ratio")
    row(*["---"] * 5)
    for tf32 in (False, True)[: 1 + (DEVICE == "cuda")]:
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        label = ", TF32" * tf32
        runs = [
            lbfgs(theirs, l2, lambda *p: exact(*p) / least - 1, h, options.cap) for h in HISTORIES
        ]
        spent, excess = min(runs, key=lambda run: (max(run[1], ARRIVED), run[0]))
        short = f", still {excess:.0e} above" * (excess > ARRIVED)
        ratio = "over " * bool(short) + f"{spent / later:.1f}"
        row(f"to 1e-6, against LBFGS{label}", f"{spent:.3g} s{short}", first, later, ratio)
        race_epochs(ours, theirs, l2, n_classes, tf32)


def race_epochs(ours: tuple, theirs: tuple, l2: float, n_classes: int, tf32: bool) -> None:
    sgd, key = optax.sgd(0.1), jax.random.key(0)
    state = lc.init_state(lc.init_params(ours[0].shape[1], n_classes), sgd)
    for size in (64, 1024):
        settings = {"optimizer": sgd, "epochs": 1, "batch_size": size, "l2": l2}
        settings["precision"] = "tensorfloat32" if tf32 else "highest"
        calls = (
            lambda settings=settings: lc.train(key, state, *ours, **settings),
            lambda size=size: sgd_epoch(*theirs, l2, size),
        )
        times = np.array([[seconds_of(call)[0] for call in calls] for _ in range(4)])
        later, peer = np.median(times[1:], axis=0)
        work = f"an epoch in batches of {size}, against SGD" + ", TF32" * tf32
        row(work, peer, times[0, 0], later, f"{peer / later:.1f}")


if __name__ == "__main__":
    main()
