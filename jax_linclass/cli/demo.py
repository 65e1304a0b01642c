"""`jax-linclass demo`."""

import numpy as np

from jax_linclass.cli import options, output
from jax_linclass.cli.cache import use_compilation_cache
from jax_linclass.cli.output import say

EPOCHS, BATCH_SIZE, L2 = 100, 32, 1e-3


def demo(plots: options.Plots = None, as_json: options.AsJson = False) -> None:
    """Learn handwritten digits, by verified SGD and by `fit`, and compare the two."""
    import jax
    import optax
    from sklearn.datasets import load_digits

    from jax_linclass.core.model import Params, init_params
    from jax_linclass.core.step import init_state
    from jax_linclass.functions.checked import loss, predict
    from jax_linclass.solver.fit import fit
    from jax_linclass.training.train import train

    use_compilation_cache()
    pixels, digits = load_digits(return_X_y=True)
    held = np.random.default_rng(0).random(len(digits)) < 0.2
    x, y = pixels[~held] / 16, digits[~held]

    schedule = optax.cosine_decay_schedule(1.0, EPOCHS * -(-len(y) // BATCH_SIZE))
    sgd = optax.sgd(schedule)
    state = init_state(init_params(64, 10), sgd)
    state, history = train(
        jax.random.key(0), state, x, y, optimizer=sgd, epochs=EPOCHS, batch_size=BATCH_SIZE, l2=L2
    )
    optimum = fit(x, y, l2=L2)

    def figures(params: Params, steps: int) -> dict[str, float]:
        accuracy = np.mean(predict(params, pixels[held] / 16) == digits[held])
        return {
            "steps": steps,
            "objective": float(loss(params, x, y, l2=L2)),
            "accuracy": float(accuracy),
        }

    runs = {
        "sgd": figures(state.params, int(state.step)),
        "fit": figures(optimum.params, int(optimum.n_iter)),
    }
    error = float(history.grad_error.max())
    gap = runs["sgd"]["objective"] - runs["fit"]["objective"]
    if as_json:
        output.print_json({**runs, "grad_error": error, "gap": gap})
    else:
        say(
            f"Handwritten digits (Alpaydin and Kaynak): {len(y):,} to learn, {held.sum()} held out."
        )
        say()
        output.print_table(
            ["method", "steps", "objective", "held-out accuracy"],
            [
                (name, r["steps"], f"{r['objective']:.6f}", f"{r['accuracy']:.2%}")
                for name, r in runs.items()
            ],
        )
        say()
        say(f"Gradient check: the hand gradient matched jax.grad to {error:.1e} in every epoch.")
        say(f"Gap: SGD ends {gap:.1e} above the optimum that fit found.")
    if paths := output.plot_paths(plots, "history", "weights"):
        from jax_linclass import plots as draw

        output.save_plot(draw.history(history, schedule), paths["history"])
        output.save_plot(draw.weights(optimum.params.w), paths["weights"])
