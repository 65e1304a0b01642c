# %% [markdown]
# # 1. From a line to a probability
#
# A linear score $z = x \cdot w + b$, the *logit*, can be any number. A probability must lie between
# 0 and 1. The sigmoid turns the one into the other:
#
# $$p = \frac{1}{1 + e^{-z}}$$
#
# The code behind this lesson is `jax_linclass/core/model.py`.

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

import jax_linclass as lc

z = np.linspace(-6, 6, 121)
identity = lc.Params(w=np.ones((1, 1)), b=np.zeros(1))  # its logit is its input
p = lc.predict_proba(identity, z[:, None])[:, 1]

assert np.allclose(p, 1 / (1 + np.exp(-z)))
assert np.allclose(np.log(p / (1 - p)), z)  # so the logit is the log of the odds
for place in (0, 40, 60, 80, 120):
    print(f"z = {z[place]:+.0f}  gives  p = {p[place]:.3f}")

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.plot(z, p)
axes.axhline(0.5, color="grey", linestyle=":")
axes.axvline(0, color="grey", linestyle=":")
axes.set(xlabel="logit z", ylabel="probability p", title="The sigmoid")
figure.savefig("01_sigmoid.png")

# %% [markdown]
# ## The threshold
#
# We predict class 1 where it is at least as likely as not. The sigmoid rises and is 0.5 at zero,
# so that is where $z \ge 0$: a decision needs no exponential. Here two species of iris are told
# apart by their petals.

# %%
flowers, species = load_iris(return_X_y=True)
x, y = flowers[species > 0][:, 2:], species[species > 0] - 1
params = lc.fit(x, y, l2=0.01).params

decided = lc.predict(params, x)
assert (decided == (lc.predict_proba(params, x)[:, 1] >= 0.5)).all()
assert (decided == (lc.logits(params, x)[:, 0] >= 0)).all()
print(f"{np.sum(decided == y)} of {len(y)} flowers are on the right side")

# %% [markdown]
# ## The boundary
#
# The points where $x \cdot w + b = 0$ form a hyperplane, which with two features is a line. $w$ is
# at right angles to it, and a point's logit is its distance from the line times $\lVert w \rVert$.

# %%
w, (b,) = params.w[:, 0], params.b
lengths = np.array([3.9, 6.2])
line = np.c_[lengths, -(w[0] * lengths + b) / w[1]]

assert np.allclose(lc.predict_proba(params, line), 0.5)
assert np.isclose((line[1] - line[0]) @ w, 0)
one_away = line[0] + w / np.linalg.norm(w)
assert np.isclose(lc.logits(params, one_away)[0], np.linalg.norm(w))
print(f"the boundary is {w[0]:.2f} length + {w[1]:.2f} width = {-b:.2f}")

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
grid = np.stack(np.meshgrid(np.linspace(2.8, 7.1, 80), np.linspace(0.5, 2.9, 80)), axis=-1)
surface = lc.predict_proba(params, grid.reshape(-1, 2))[:, 1].reshape(80, 80)
shade = axes.contourf(grid[..., 0], grid[..., 1], surface, 10, cmap="coolwarm", alpha=0.5)
axes.plot(*x[y == 0].T, "o", color="navy", markersize=4, label="versicolor")
axes.plot(*x[y == 1].T, "^", color="darkred", markersize=4, label="virginica")
axes.plot(*line.T, color="black", label="z = 0")
axes.set(xlabel="petal length (cm)", ylabel="petal width (cm)", title="The boundary")
axes.set(aspect="equal", ylim=(0.5, 2.9))
axes.legend(loc="lower right", fontsize=8)
figure.colorbar(shade, label="p", shrink=0.7)
figure.savefig("01_boundary.png")

# %% [markdown]
# ## Exercises
#
# 1. How long must the petal of a flower 1.6 cm wide be for virginica to have a probability of 0.9?
#    Solve for it by hand, and check with `lc.predict_proba`.
# 2. Multiply $w$ and $b$ by 10. What happens to the decisions, and to the loss? Check with
#    `lc.predict` and `lc.loss`.
#
# The answers are in `solutions/01_sigmoid.py`.
