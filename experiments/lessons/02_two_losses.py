# %% [markdown]
# # 2. Cross-entropy against squared error
#
# How wrong is the probability $p$ for the label $y$? Two answers:
#
# - squared error, $(p - y)^2$
# - cross-entropy, $-y \log p - (1 - y) \log(1 - p)$
#
# Both are in `jax_linclass/core/losses.py`. With one feature there are two parameters, so we can
# look at the whole of each loss.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jax_linclass as lc

KINDS = ("cross_entropy", "squared_error")
rng = np.random.default_rng(0)
x = rng.normal(size=(200, 1)).astype(np.float32)
y = 2 * x[:, 0] + rng.logistic(size=200) > 0


def model(point):
    return lc.Params(w=point[:1, None], b=point[1:])


def loss_at(point, kind):
    return lc.loss(model(point), x, y, kind=kind)


# %% [markdown]
# ## One is convex
#
# A convex function never curves downwards: its Hessian has no negative eigenvalue, anywhere. Then
# a point with no slope is the lowest of all.

# %%
grid = np.stack(np.meshgrid(np.linspace(-8, 8, 61), np.linspace(-12, 12, 61)), axis=-1)
points = jnp.asarray(grid.reshape(-1, 2))

least_bend = {}
for kind in KINDS:
    hessians = jax.jit(jax.vmap(jax.hessian(loss_at), (0, None)), static_argnums=1)(points, kind)
    least_bend[kind] = np.linalg.eigvalsh(hessians).min()
    print(f"{kind}: the least curvature on the grid is {least_bend[kind]:+.4f}")
assert least_bend["cross_entropy"] > -1e-6 and least_bend["squared_error"] < -0.01

heights = {kind: jax.vmap(loss_at, (0, None))(points, kind).reshape(61, 61) for kind in KINDS}
figure, panels = plt.subplots(1, 2, figsize=(10, 4.4), subplot_kw={"projection": "3d"})
for axes, kind in zip(panels, KINDS):
    axes.plot_surface(grid[..., 0], grid[..., 1], heights[kind], cmap="viridis")
    axes.set(xlabel="w", ylabel="b", title=kind.replace("_", " "))
    axes.view_init(25, -25)
figure.savefig("02_surfaces.png")

# %% [markdown]
# ## The other stalls
#
# In the logit, the slope of the cross-entropy is $p - y$. That of squared error is
# $2 (p - y) \, p (1 - p)$, which vanishes when the model is sure, even when it is sure and wrong.
# So we start from a model that is sure that every row is of class 1.

# %%
sgd, start = optax.sgd(1.0), jnp.array([-1.0, 11.0])


def descend(kind):
    def step(state, _):
        moved, _ = lc.train_step(state, x, y, optimizer=sgd, verify=False, kind=kind)
        return moved, jnp.append(state.params.w, state.params.b)

    return jax.lax.scan(step, lc.init_state(model(start), sgd), length=300)[1]


trails = {kind: descend(kind) for kind in KINDS}
accuracy = {kind: np.mean(lc.predict(model(trails[kind][-1]), x) == y) for kind in KINDS}
for kind in KINDS:
    w, b = trails[kind][-1]
    print(f"{kind}: after 300 steps w = {w:.2f} and b = {b:.2f}, {accuracy[kind]:.0%} right")
assert np.isclose(loss_at(trails["cross_entropy"][-1], "cross_entropy"), lc.fit(x, y).objective)
assert accuracy["squared_error"] == y.mean()  # it still says 1 for every row

figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for axes, kind in zip(panels, KINDS):
    axes.contourf(grid[..., 0], grid[..., 1], heights[kind], 25)
    axes.plot(*trails[kind].T, ".-", color="white", label="300 steps")
    axes.plot(*trails[kind][-1], "*", color="red", markersize=12, label="the end")
    axes.set(xlabel="w", ylabel="b", title=kind.replace("_", " "))
    axes.legend(loc="lower left", facecolor="lightgrey")
figure.savefig("02_descents.png")

# %% [markdown]
# ## Exercises
#
# 1. The focal loss of a row is $-(1 - q)^2 \log q$, where $q$ is the probability of its own class.
#    Write its mean as `focal(params, x, y)`, and see from `jax.hessian` whether it is convex here.
# 2. Train on it from the sure and wrong start, with `lc.train(..., loss_fn=focal)`. Does it stall
#    as squared error did?
#
# The answers are in `solutions/02_two_losses.py`.
