# %% [markdown]
# # 8. Newton's method and the duality gap
#
# Descent knows only the slope. Newton's method also uses the curvature, the Hessian $H$, and steps
# to the bottom of the parabola that has both. For $n$ rows, the penalty $\lambda$ and no bias:
#
# $$g = \frac{1}{n} X^\top (p - y) + \lambda w \qquad
# H = \frac{1}{n} X^\top \mathrm{diag}\big(p (1 - p)\big) X + \lambda I \qquad s = -H^{-1} g$$
#
# Near the optimum, each step doubles the number of right digits.

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import entr, expit
from sklearn.datasets import load_breast_cancer

import jax_linclass as lc

x, y = load_breast_cancer(return_X_y=True)
x, L2 = (x - x.mean(axis=0)) / x.std(axis=0), 0.001
n, d = x.shape


def objective(w):
    return float(lc.loss(lc.Params(w[:, None], np.zeros(1)), x, y, l2=L2))


def gradient(w):
    return x.T @ (expit(x @ w) - y) / n + L2 * w


def newton_step(w):
    p = expit(x @ w)
    hessian = (x.T * p * (1 - p)) @ x / n + L2 * np.eye(d)
    return -np.linalg.solve(hessian, gradient(w))


newton, descent = [np.zeros(d)], [np.zeros(d)]
for _ in range(8):
    newton.append(newton[-1] + newton_step(newton[-1]))
    descent.append(descent[-1] - gradient(descent[-1]))

result = lc.fit(x, y, l2=L2, bias=False)
excess, slow = (
    np.array([*map(objective, trail)]) - result.objective for trail in (newton, descent)
)
print(f"after 8 steps, Newton is {excess[-1]:.0e} above the optimum and descent {slow[-1]:.0e}")
assert excess[-1] < 1e-10 and slow[-1] > 1e-2

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.semilogy(slow, "o-", label="descent at the rate 1")
axes.semilogy(excess, "o-", label="Newton's method")
axes.set(xlabel="step", ylabel="objective - optimum", title="What curvature is worth")
axes.legend()
figure.savefig("08_newton.png")

# %% [markdown]
# ## When to stop
#
# That plot needed the optimum, which is what we are looking for. A *lower bound* on it would do as
# well. A row's loss is $\log(1 + e^z) - y z$, and for any probability $q$, with its entropy $S(q)$,
#
# $$\log(1 + e^z) \ge q z + S(q)$$
#
# with equality at $q = p$. Choose a $q$ for each row, and put the right side into the objective.
# That leaves a parabola in $w$ which lies under the objective, and whose least value is known:
#
# $$\text{optimum} \ge D(q) = \frac{1}{n} \sum_i S(q_i)
# - \frac{1}{2 \lambda} \Big\lVert \frac{1}{n} X^\top (q - y) \Big\rVert^2$$
#
# $D$ is the *dual* objective. The *duality gap*, objective minus $D(q)$, is at least our distance
# from the optimum, whatever $q$ we choose.


# %%
def dual(q):
    entropy = entr(q) + entr(1 - q)  # minus infinity unless 0 <= q <= 1
    return entropy.mean() - np.sum((x.T @ (q - y) / n) ** 2) / (2 * L2)


guesses = np.random.default_rng(0).random((100, n))
assert all(dual(q) < result.objective for q in guesses)
assert np.isclose(dual(lc.predict_proba(result.params, x)[:, 1]), result.objective)

# %% [markdown]
# ## The step is the proof
#
# The model's own $p$ is a fair choice, and gives the gap $\lVert g \rVert^2 / 2 \lambda$. That is
# loose when $\lambda$ is small. A better one is where Newton's parabola expects $p$ to go:
#
# $$q = p + p (1 - p) \, X s$$
#
# Early on some $q$ falls outside $[0, 1]$, and there is no bound. Near the end, the gap is the true
# distance to several digits. `fit` stops on this gap, in `jax_linclass/solver/gap.py`.


# %%
def gaps(w):
    p = expit(x @ w)
    expected = p + p * (1 - p) * (x @ newton_step(w))
    return objective(w) - dual(p), objective(w) - dual(expected)


plain, sharp = np.array([gaps(w) for w in newton]).T
print(f"after 7 steps: {excess[7]:.3e} above, and the gaps are {plain[7]:.3e} and {sharp[7]:.3e}")
print(f"fit proved a gap of {result.gap:.0e}")
assert (plain > excess - 1e-15).all() and (sharp > excess - 1e-15).all()
assert sharp[7] < 1.01 * excess[7] and plain[7] > 2 * excess[7]

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.semilogy(plain, "s-", label="gap with q = p")
axes.semilogy(excess, "o-", label="objective - optimum")
axes.semilogy(sharp, "x", color="black", markersize=11, label="gap with Newton's q")
axes.set(xlabel="step", title="Bounds that need no optimum")
axes.legend()
figure.savefig("08_gap.png")

# %% [markdown]
# ## Exercises
#
# 1. Start Newton's method from $w = (1, \ldots, 1)$. What goes wrong? Mend it by halving each step
#    until the objective falls.
# 2. Show that the gap with $q = p$ is $\lVert g \rVert^2 / 2 \lambda$, and check it.
#
# The answers are in `solutions/08_newton.py`.
