# %% [markdown]
# # 4. Softmax
#
# With more than two classes, each gets a column of weights and a logit of its own. Softmax turns
# the logits into probabilities:
#
# $$p_k = \frac{e^{z_k}}{\sum_j e^{z_j}}$$
#
# ## Four pixels
#
# Our pictures have $2 \times 2$ pixels and show a dog, a cat or a chicken. So $w$ is $4 \times 3$.
# The label is *one-hot*: all of its probability is on the true class.

# %%
import numpy as np
from sklearn.datasets import load_digits

import jax_linclass as lc
from jax_linclass import plots

np.set_printoptions(precision=3, suppress=True)
ANIMALS = ["dog", "cat", "chicken"]

picture = np.array([[0.9, 0.1], [0.4, 0.7]])
x, y = picture.reshape(1, 4), np.array([[0.0, 1.0, 0.0]])  # it is a cat
w = np.array([[1.0, 0.5, -1.0], [0.0, -0.5, 1.0], [0.5, 0.0, 0.5], [0.0, 0.5, -0.5]])
b = np.array([0.1, 0.0, -0.1])
params = lc.Params(w, b)

z = x @ w + b
p = np.exp(z) / np.exp(z).sum()
loss = -np.sum(y * np.log(p))
gradient = lc.Params(w=x.T @ (p - y), b=(p - y)[0])
shown = {"x": x, "y": y, "w": w, "b": b, "z": z, "exp(z)": np.exp(z), "p": p, "p - y": p - y}
for name, value in (shown | {"gradient in w": gradient.w}).items():
    print(f"{name} =\n{value}")
print(f"the loss is -log {p[0, 1]:.3f} = {loss:.3f}, and the model says {ANIMALS[p.argmax()]}")

assert np.allclose(lc.predict_proba(params, x), p) and np.isclose(lc.loss(params, x, y), loss)
assert np.allclose(lc.grad(params, x, y).w, gradient.w)

# %% [markdown]
# The gradient is $x (p - y)^\top$, just as with two classes. A step against it adds some of the
# picture to the cat's column and takes some from the others.

# %%
moved = lc.Params(w - 0.5 * gradient.w, b - 0.5 * gradient.b)
before, after = (ANIMALS[lc.predict(model, x)[0]] for model in (params, moved))
print(f"after one step p = {lc.predict_proba(moved, x)}, and the model says {after}")
assert (before, after) == ("dog", "cat")

# %% [markdown]
# ## Two classes
#
# Adding one number to all logits changes no probability: only differences count. With two classes
# there is one difference, and that is logistic regression:
#
# $$p_1 = \frac{e^{z_1}}{e^{z_0} + e^{z_1}} = \frac{1}{1 + e^{-(z_1 - z_0)}}$$

# %%
assert np.allclose(lc.predict_proba(lc.Params(w, b + 100), x), p)

two_columns = lc.Params(w[:, :2], b[:2])
one_column = lc.Params(w[:, 1:2] - w[:, :1], b[1:2] - b[:1])
print(lc.predict_proba(two_columns, x), "and", lc.predict_proba(one_column, x))
assert np.allclose(lc.predict_proba(two_columns, x), lc.predict_proba(one_column, x))

# %% [markdown]
# ## Sixty-four pixels
#
# Nothing changes for handwritten digits but the shape: $w$ is $64 \times 10$. Each column, folded
# back into a picture, shows where ink speaks for its digit (red) and against it (blue).

# %%
pixels, digits = load_digits(return_X_y=True)
held = np.arange(len(digits)) % 5 == 0
params = lc.fit(pixels[~held] / 16, digits[~held], l2=1e-3).params
accuracy = np.mean(lc.predict(params, pixels[held] / 16) == digits[held])
print(f"w is {params.w.shape}, and {accuracy:.1%} of the held-out digits are read correctly")
assert accuracy > 0.95

figure = plots.weights(params.w, class_names=range(10))
figure.savefig("04_softmax.png")
figure

# %% [markdown]
# ## Exercises
#
# 1. Take the first class's column from every column of $w$, and its bias from every bias. Which
#    probabilities change? Check with `lc.predict_proba`.
# 2. `lc.fit_multilabel` fits each digit against the rest. Do those ten probabilities add up to 1?
#    Is the likeliest digit right as often as under softmax?
#
# The answers are in `solutions/04_softmax.py`.
