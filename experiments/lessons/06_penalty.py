# %% [markdown]
# # 6. The L2 penalty
#
# ## Overfitting
#
# With 100 rows and 60 features, of which 5 matter, a model can fit the noise. Adding
# $\frac{\lambda}{2} \sum_j w_j^2$ to the loss makes every weight pay its way. In the code,
# $\lambda$ is `l2`, and `path` fits a grid of its values.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jax_linclass as lc

rng = np.random.default_rng(0)
rows = rng.normal(size=(5100, 60))
labels = (rows[:, :5].sum(axis=1) + rng.logistic(size=len(rows)) > 0).astype(int)
seen, unseen = (rows[:100], labels[:100]), (rows[100:], labels[100:])

grid = np.logspace(-5, 2, 22)
models = lc.path(*seen, l2=grid).params
seen_loss, unseen_loss = lc.loss(models, *seen), lc.loss(models, *unseen)  # one for each model

best = unseen_loss.argmin()
print(f"l2 = 1e-5: the loss is {seen_loss[0]:.3f} on seen rows and {unseen_loss[0]:.3f} on unseen")
print(f"l2 = {grid[best]:.2g}: {seen_loss[best]:.3f} and {unseen_loss[best]:.3f}")
assert (np.diff(seen_loss) > 0).all()  # the rows that were seen always ask for less penalty
assert unseen_loss[0] > np.log(2) > unseen_loss[best]  # log 2 is the loss of tossing a coin

# %% [markdown]
# In practice there are no 5,000 spare rows. Cross-validation holds out part of the 100, in turns.

# %%
chosen = lc.cross_validate(jax.random.key(0), *seen, l2=grid).best
print(f"cross-validation picks l2 = {grid[chosen]:.2g}, with {unseen_loss[chosen]:.3f} on unseen")
assert unseen_loss[chosen] < 1.1 * unseen_loss[best]

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.semilogx(grid, seen_loss, label="seen rows")
axes.semilogx(grid, unseen_loss, label="unseen rows")
axes.axvline(grid[chosen], color="grey", linestyle=":", label="cross-validated")
axes.set(xlabel="l2", ylabel="loss", title="Overfitting")
axes.legend()
figure.savefig("06_overfitting.png")

# %% [markdown]
# ## Separable data has no optimum
#
# If some line has every row on its right side, doubling $w$ and $b$ keeps the line and makes every
# row surer. The loss falls towards zero and never gets there.

# %%
x, y = np.array([[-2.0], [-1.0], [1.0], [2.0]]), np.array([0, 0, 1, 1])
sizes = 2.0 ** np.arange(6)
falling = [lc.loss(lc.Params(np.array([[size]]), np.zeros(1)), x, y) for size in sizes]
print(*(f"w = {size:g}: {loss:.1e}" for size, loss in zip(sizes, falling)), sep="\n")
assert (np.diff(falling) < 0).all() and falling[-1] > 0

try:
    lc.fit(x, y)
except lc.SeparationError as error:
    print(error)
else:
    raise AssertionError("fit should have refused")

# %% [markdown]
# Descent on such data never settles: $w$ grows like the logarithm of the step count, so its value
# tells only when you stopped. Any penalty gives it somewhere to stop.

# %%
sgd = optax.sgd(0.5)


def weight_by_step(l2):
    def step(state, _):
        state, _ = lc.train_step(state, x, y, optimizer=sgd, verify=False, l2=l2)
        return state, state.params.w[0, 0]

    return jax.lax.scan(step, lc.init_state(lc.init_params(1, 2), sgd), length=10_000)[1]


free, penalised = jax.vmap(weight_by_step)(jnp.array([0.0, 0.01]))
assert np.isclose(free[9999] - free[999], np.log(10), atol=0.05)
assert np.isclose(penalised[-1], lc.fit(x, y, l2=0.01).params.w[0, 0], atol=1e-3)

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.semilogx(np.arange(1, 10_001), free, label="no penalty")
axes.semilogx(np.arange(1, 10_001), penalised, label="l2 = 0.01")
axes.set(xlabel="step", ylabel="w", title="Descent on separable rows")
axes.legend()
figure.savefig("06_separable.png")

# %% [markdown]
# ## Exercises
#
# 1. An L1 penalty, $\lambda \sum_j |w_j|$, sets weights to exactly zero. Choose it with
#    `lc.cross_validate(..., l1="auto")`. Does it beat L2 on the unseen rows here, and why?
# 2. Pass `one_standard_error=True`. Are more weights left, or fewer?
#
# The answers are in `solutions/06_penalty.py`.
