# %% [markdown]
# # 5. Descent
#
# At the optimum the gradient, the mean of $x (p - y)$, is zero. In linear regression that equation
# is linear in $w$, and one solve gives the answer. Here $w$ is inside the sigmoid, and no formula
# gets it out. The least-squares formula, even at its best scale, is not at the optimum:

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from sklearn.datasets import load_breast_cancer

import jax_linclass as lc

x, y = load_breast_cancer(return_X_y=True)
x, L2 = (x - x.mean(axis=0)) / x.std(axis=0), 0.01
optimum = lc.fit(x, y, l2=L2)


def excess(params):
    """How far the objective is above its least value."""
    return float(lc.loss(params, x, y, l2=L2) - optimum.objective)


line = np.linalg.solve(x.T @ x / len(y) + 4 * L2 * np.eye(30), x.T @ y / len(y))
scaled = [lc.Params(s * line[:, None], s * np.array([y.mean() - 0.5])) for s in range(1, 30)]
formula = min(map(excess, scaled))
print(f"the optimum is {optimum.objective:.4f}, and least squares is {formula:.4f} above it")
assert formula > 0.005

# %% [markdown]
# So we go downhill in steps, at a learning rate $\eta$:
#
# $$w \leftarrow w - \eta \, \nabla_w \text{objective}$$
#
# That is `train_step` with `optax.sgd`, in `jax_linclass/core/step.py`. `fit` takes far fewer steps
# by using curvature, as lesson 8 shows, and is our yardstick.

# %%
EPOCHS = 60


def run(rate, batch_size):
    """The excess after each epoch."""
    sgd = optax.sgd(rate)
    options = {"optimizer": sgd, "batch_size": batch_size, "l2": L2, "epochs": EPOCHS}
    start = lc.init_state(lc.init_params(30, 2), sgd)
    _, history = lc.train(jax.random.key(0), start, x, y, monitor=lambda params: params, **options)
    return np.array([excess(lc.Params(w, b)) for w, b in zip(*jax.device_get(history.monitored))])


def draw(trails, title):
    figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
    for name, trail in trails.items():
        axes.semilogy(np.arange(1, EPOCHS + 1), trail, label=name)
    axes.set(xlabel="epoch", ylabel="objective - optimum", title=title)
    axes.legend()
    return figure


# %% [markdown]
# ## The learning rate
#
# On the whole batch, a small rate crawls and a large one overshoots the valley, again and again.

# %%
by_rate = {f"rate {rate}": run(jnp.float32(rate), len(y)) for rate in (0.03, 3, 30)}
small, middle, large = (trail[-1] for trail in by_rate.values())
print(f"above the optimum: {small:.1e}, {middle:.1e} and {large:.1e}")
assert middle < small / 100 and middle < large / 100
draw(by_rate, "The whole batch").savefig("05_rates.png")

# %% [markdown]
# ## Minibatches
#
# Sixteen rows give a rough gradient at a thirty-sixth of the cost. An epoch of such steps gets much
# further than one exact step. But the noise never dies down, and the loss hovers above the optimum.

# %%
by_batch = {f"batches of {size}": run(0.3, size) for size in (len(y), 16)}
whole, mini = by_batch.values()
print(f"after 3 epochs: {whole[2]:.1e} with the whole batch, {mini[2]:.1e} with minibatches")
assert mini[2] < whole[2] / 10
assert np.median(mini[40:]) > np.median(mini[20:40]) / 3  # it has stopped improving
draw(by_batch, "At the rate 0.3").savefig("05_batches.png")

# %% [markdown]
# ## Schedules
#
# A rate that falls has both: long steps at first, and little noise at the end. An optax schedule
# is a function from the step count to the rate.

# %%
steps = EPOCHS * -(-len(y) // 16)
by_schedule = {
    "constant": mini,
    "cosine": run(optax.cosine_decay_schedule(0.3, steps), 16),
    "exponential": run(optax.exponential_decay(0.3, steps, 0.01), 16),
}
for name, trail in by_schedule.items():
    print(f"{name}: {trail[-1]:.1e} above the optimum")
print(f"fit: {optimum.n_iter} steps")
assert by_schedule["cosine"][-1] < np.median(mini[40:]) / 10
draw(by_schedule, "Batches of 16, from the rate 0.3").savefig("05_schedules.png")

# %% [markdown]
# ## Exercises
#
# 1. Add momentum to the slow run: `optax.sgd(0.03, momentum=0.9)`. Which plain rate does it end
#    near? Follow it with `monitor=lambda params: lc.loss(params, x, y, l2=L2)`.
# 2. Train with no penalty on the first 100 rows, with the others as `validation` and a `patience`
#    of 5. Does it use all its epochs?
#
# The answers are in `solutions/05_descent.py`.
