# %% [markdown]
# # 9. Differentiating through a fit
#
# `fit` is a function, from data and a penalty $\lambda$ to the best weights $w$. So it has a
# derivative. We need not follow the solver's steps to find it, because at the optimum the gradient
# is zero for every $\lambda$:
#
# $$g(w, \lambda) = \frac{1}{n} X^\top (p - y) + \lambda w = 0$$
#
# Differentiate both sides. The derivative of $g$ in $w$ is the Hessian $H$ of lesson 8, so
#
# $$H \frac{dw}{d\lambda} + w = 0 \qquad \frac{dw}{d\lambda} = -H^{-1} w$$
#
# That is the implicit function theorem, and it costs one linear solve.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jax_linclass as lc

rng = np.random.default_rng(0)
rows = rng.normal(size=(1100, 20))
labels = (rows[:, :4].sum(axis=1) + rng.logistic(size=1100) > 0).astype(int)
x, y, held = rows[:100], labels[:100], (rows[100:], labels[100:])


def best(l2):
    return lc.fit(x, y, l2=l2, bias=False).params


L2 = 0.05
w, p = best(L2).w[:, 0], lc.predict_proba(best(L2), x)[:, 1]
hessian = (x.T * p * (1 - p)) @ x / len(y) + L2 * np.eye(20)
by_hand = -np.linalg.solve(hessian, w)

by_refitting = (best(L2 + 1e-4).w - best(L2 - 1e-4).w)[:, 0] / 2e-4
print("by hand:     ", by_hand[:4].round(3), "\nby refitting:", by_refitting[:4].round(3))
assert np.allclose(by_hand, by_refitting, atol=1e-3)

grid, near = np.linspace(0.005, 0.15, 40), np.array([-0.03, 0.03])
figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.plot(grid, lc.path(x, y, l2=grid, bias=False).params.w[:, :6, 0])
axes.plot(L2 + near, w[:6] + near[:, None] * by_hand[:6], color="black", linestyle=":")
axes.plot(np.full(6, L2), w[:6], ".", color="black")
axes.set(xlabel="l2", ylabel="weight", title="Six weights, and their tangents from one fit")
figure.savefig("09_tangents.png")

# %% [markdown]
# ## Let `jax.grad` do it
#
# `fit` carries that rule with it, in `jax_linclass/solver/traced/implicit.py`. So the loss $L$ on
# held-out rows has a slope in the penalty, by the chain rule:
#
# $$\frac{dL}{d \log \lambda} = -\lambda \, (\nabla_w L)^\top H^{-1} w$$


# %%
@jax.jit
@jax.value_and_grad
def held_out(log_l2):
    return lc.loss(best(jnp.exp(log_l2)), *held)


expected = L2 * lc.grad(best(L2), *held).w[:, 0] @ by_hand
_, slope = held_out(np.float32(np.log(L2)))
print(f"jax.grad gives {slope:.5f}, and the formula {expected:.5f}")
assert np.isclose(slope, expected, atol=1e-4)

# %% [markdown]
# ## Descent on the penalty
#
# With a slope we can descend, in place of searching a grid. That matters when there are many
# penalties, such as one for each feature, since a gradient in all of them still costs one solve.

# %%
trail = [jnp.float32(-8)]
for _ in range(25):
    trail.append(trail[-1] - 15 * held_out(trail[-1])[1])

grid = np.logspace(-4, 0.5, 46)
values = lc.loss(lc.path(x, y, l2=grid, bias=False).params, *held)
print(f"descent finds l2 = {np.exp(trail[-1]):.3f}, and a grid {grid[values.argmin()]:.3f}")
assert held_out(trail[-1])[0] <= values.min() + 1e-4

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.semilogx(grid, values, label="a grid of fits")
axes.plot(np.exp(trail), [held_out(point)[0] for point in trail], "o", label="descent on l2")
axes.set(xlabel="l2", ylabel="held-out loss", title="Tuning by gradient")
axes.legend()
figure.savefig("09_tuning.png")

# %% [markdown]
# ## Exercises
#
# 1. Take `jax.grad` of the held-out loss in `fit`'s `sample_weight`. Drop the ten rows that it says
#    do most harm. Does the held-out loss fall?
# 2. Give each feature a penalty of its own, and derive the held-out loss's slope in each. Which
#    features ask for a weaker one?
#
# The answers are in `solutions/09_derivative_of_a_fit.py`.
