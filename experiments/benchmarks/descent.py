"""`train` on Fashion-MNIST: test accuracy, and an epoch against a Python loop over `jax.grad`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import workloads
from workloads import timed

import jax_linclass as lc
from jax_linclass import plots

EPOCHS, BATCH_SIZE = 30, 256


def step_costs(n: int, d: int, n_classes: int, repeats: int) -> None:
    """`train_step` against a plain jitted optax step that also gives the loss."""
    sgd, rng = optax.sgd(0.1), np.random.default_rng(0)
    x, y = jax.device_put((rng.random((n, d), np.float32), rng.integers(n_classes, size=n)))
    state = lc.init_state(lc.init_params(d, n_classes), sgd)

    @jax.jit
    def plain(params: lc.Params, opt_state: optax.OptState, x: jax.Array, y: jax.Array) -> tuple:
        def loss(p: lc.Params) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(x @ p.w + p.b, y).mean()

        value, gradient = jax.value_and_grad(loss)(params)
        updates, opt_state = sgd.update(gradient, opt_state)
        return optax.apply_updates(params, updates), opt_state, value

    calls = [partial(plain, *state[:2], x, y)]
    calls += [partial(lc.train_step, state, x, y, sgd, verify) for verify in (True, False)]
    seconds = [
        [timed(lambda c=c: jax.block_until_ready(c()), repeats)[0] for c in calls] for _ in range(5)
    ]
    base, verified, unverified = np.median(seconds, axis=0)
    print(f"a step on {n} x {d}: plain {1e3 * base:.3f} ms; ours {verified / base:.2f} times that")
    print(f"  verified, and {unverified / base:.2f} times unverified")


def main() -> None:
    options = workloads.command_line(__doc__)
    step_costs(60_000, 784, 10, 3)
    step_costs(32, 20, 3, 500)
    x, y, l2, _ = workloads.fashion(options.data)
    schedule = optax.cosine_decay_schedule(0.2, EPOCHS * -(-len(y) // BATCH_SIZE))
    sgd, key, on_device = optax.sgd(schedule), jax.random.key(0), jax.device_put((x, y))
    start = lc.init_state(lc.init_params(784, 10), sgd)
    run = partial(
        lc.train, key, start, *on_device, optimizer=sgd, epochs=EPOCHS, batch_size=BATCH_SIZE, l2=l2
    )

    @jax.jit
    def step(params: lc.Params, opt_state: optax.OptState, x: jax.Array, y: jax.Array) -> tuple:
        def loss(params: lc.Params) -> jax.Array:
            losses = optax.softmax_cross_entropy_with_integer_labels(x @ params.w + params.b, y)
            return losses.mean() + l2 / 2 * jnp.sum(params.w**2)

        updates, opt_state = sgd.update(jax.grad(loss)(params), opt_state)
        return optax.apply_updates(params, updates), opt_state

    gathering = jax.jit(
        lambda params, opt_state, x, y, rows: step(params, opt_state, x[rows], y[rows])
    )

    def loop(gather_on_device: bool) -> tuple:
        state, order = start[:2], np.random.default_rng(0).permutation(len(y))
        for rows in np.split(order, range(BATCH_SIZE, len(y), BATCH_SIZE)):
            state = (
                gathering(*state, *on_device, rows)
                if gather_on_device
                else step(*state, x[rows], y[rows])
            )
        return jax.block_until_ready(state)

    first, (state, history) = timed(run)
    ours, loops = [], []
    for _ in range(3):  # in turns, so that a busy machine slows both alike
        ours.append(timed(run)[0] / EPOCHS)
        loops.append(min(timed(partial(loop, choice), 9)[0] for choice in (True, False)))
    with np.load(options.data / "fashion.npz") as saved:
        predicted = lc.predict(state.params, saved["x_test"] / np.float32(255))
        print(f"test accuracy after {EPOCHS} epochs: {np.mean(predicted == saved['y_test']):.2%}")
    epoch, looped = np.median(ours), np.median(loops)
    print(f"an epoch: {1e3 * epoch:.0f} ms (first call, all epochs: {first:.1f} s)")
    print(f"the loop: {1e3 * looped:.0f} ms, so {looped / epoch:.2f} times as fast")
    plots.history(history, schedule).savefig(options.out / "descent.png")


if __name__ == "__main__":
    main()
