# %% [markdown]
# # 3. The gradient by hand
#
# The loss of a row is `-y log p - (1 - y) log(1 - p)`, with `p = sigmoid(z)` and `z = x @ w + b`.
# By the chain rule:
#
# - the derivative of the loss in `p` is `(p - y) / (p (1 - p))`
# - that of `p` in `z` is `p (1 - p)`, which cancels the denominator
# - that of `z` in `w` is `x`, and in `b` it is 1
#
# So the gradient in `w` is the mean of `x (p - y)`. The library's own is `grad` in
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

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.loglog(nudges, forward_error, ".-", label="forward")
left.loglog(nudges, central_error, ".-", label="central")
left.set(xlabel="nudge", ylabel="relative error", title="Finite differences")
left.legend()
right.barh([c.__name__ for c in candidates], np.maximum(errors, 1e-16), log=True)
right.axvline(1e-3, color="red", linestyle=":", label="train stops here")
right.set(xlabel="relative error against jax.grad", xlim=(1e-17, 10), title="check_grad")
right.legend(loc="lower left", bbox_to_anchor=(0.3, 0.08))
figure.savefig("03_gradient.png")

# %% [markdown]
# ## Exercises
#
# 1. Label smoothing trains on `0.9 y + 0.05` in place of `y`. Write that loss with `lc.loss`, and
#    its gradient by hand. `lc.check_grad(params, x, y, your_gradient, your_loss)` must be tiny.
# 2. Do the same for the focal loss, `-(1 - q)^2 log q`, where `q` is the probability of the row's
#    own class. Then train with `lc.train(..., grad_fn=..., loss_fn=...)`, which checks it too.
#
# The answers are in `solutions/03_gradient.py`.
