# %% [markdown]
# # 3. The gradient by hand
#
# The loss of a row is $\ell = -y \log p - (1 - y) \log(1 - p)$, where $p$ is the sigmoid of
# $z = x \cdot w + b$. The chain rule has three links, and the second cancels the first's
# denominator:
#
# $$\frac{\partial \ell}{\partial p} = \frac{p - y}{p (1 - p)} \qquad
# \frac{\partial p}{\partial z} = p (1 - p) \qquad \frac{\partial z}{\partial w} = x$$
#
# So the gradient is the mean of $x (p - y)$ in $w$, and of $p - y$ in $b$. The library's own is in
# `jax_linclass/core/gradients.py`. Here is yours, to change as you like.

# %%
import jax
import matplotlib.pyplot as plt
import numpy as np
import optax

import jax_linclass as lc


def my_gradient(params, x, y):
    p = jax.nn.sigmoid(x @ params.w + params.b)  # (n, 1)
    residual = p - y[:, None]
    return lc.Params(w=x.T @ residual / len(y), b=residual.mean(axis=0))


rng = np.random.default_rng(0)
x = rng.normal(size=(100, 3))
y = (x @ [2.0, -1.0, 0.0] + rng.logistic(size=100) > 0).astype(int)
params = lc.Params(w=rng.normal(size=(3, 1)), b=np.array([0.5]))

# %% [markdown]
# ## Against `jax.grad`
#
# `jax.grad` applies the chain rule to the code of the loss, and knows nothing of our algebra.
# `check_grad` gives the relative error between the two.

# %%
error = lc.check_grad(params, x, y, my_gradient)
print(f"yours against jax.grad: {error:.1e}")
assert error < 1e-12 and lc.check_grad(params, x, y) < 1e-12

# %% [markdown]
# ## Against finite differences
#
# This check needs no calculus: nudge one weight, and see how the loss answers. Too large a nudge
# feels the curve of the loss, and too small a one is lost in rounding. A central difference
# cancels the curve, and so gets several more digits.

# %%
exact, first_weight = lc.grad(params, x, y).w[0, 0], np.eye(3, 1)
nudges = np.logspace(-14, 0, 43)


def nudged(by):
    return lc.loss(params._replace(w=params.w + by * first_weight), x, y)


forward = np.array([(nudged(h) - nudged(0)) / h for h in nudges])
central = np.array([(nudged(h) - nudged(-h)) / (2 * h) for h in nudges])
forward_error, central_error = abs(forward / exact - 1), abs(central / exact - 1)
print(f"at best: forward {forward_error.min():.0e}, central {central_error.min():.0e}")
assert central_error.min() < 1e-9 and central_error.min() < forward_error.min()

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.loglog(nudges, forward_error, ".-", label="forward")
axes.loglog(nudges, central_error, ".-", label="central")
axes.set(xlabel="nudge", ylabel="relative error", title="Finite differences")
axes.legend()
figure.savefig("03_finite_differences.png")

# %% [markdown]
# ## A wrong one, caught
#
# A wrong gradient often still goes downhill, so a falling loss proves nothing. `train` checks
# once an epoch, and stops at a mismatch.


# %%
def off_by_one(params, x, y):
    """Divides by n - 1: an error of 1%."""
    return lc.Params(*(part * len(y) / (len(y) - 1) for part in my_gradient(params, x, y)))


def forgets_the_sigmoid(params, x, y):
    residual = x @ params.w + params.b - y[:, None]
    return lc.Params(w=x.T @ residual / len(y), b=residual.mean(axis=0))


candidates = [my_gradient, off_by_one, forgets_the_sigmoid]
errors = [lc.check_grad(params, x, y, candidate) for candidate in candidates]

sgd, caught = optax.sgd(0.1), []
for candidate in candidates:
    start = lc.init_state(lc.init_params(3, 2), sgd)
    try:
        lc.train(jax.random.key(0), start, x, y, optimizer=sgd, grad_fn=candidate)
    except lc.TrainingError as problem:
        caught.append(candidate)
        print(f"{candidate.__name__}: {problem}")
assert caught == [off_by_one, forgets_the_sigmoid]

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.barh([c.__name__ for c in candidates], np.maximum(errors, 1e-16), log=True)
axes.axvline(1e-3, color="red", linestyle=":", label="train stops here")
axes.set(xlabel="relative error against jax.grad", xlim=(1e-17, 10), title="check_grad")
axes.legend(loc="lower left", bbox_to_anchor=(0.3, 0.08))
figure.savefig("03_check_grad.png")

# %% [markdown]
# ## Exercises
#
# 1. Label smoothing trains on $0.9 y + 0.05$ in place of $y$. Write that loss with `lc.loss`, and
#    its gradient by hand. `lc.check_grad(params, x, y, your_gradient, your_loss)` must be tiny.
# 2. Do the same for the focal loss, $-(1 - q)^2 \log q$, where $q$ is the probability of the row's
#    own class. Then train with `lc.train(..., grad_fn=..., loss_fn=...)`, which checks it too.
#
# The answers are in `solutions/03_gradient.py`.
