# %% [markdown]
# # 7. Functional style
#
# Nothing here is an object that changes. A step takes a state and returns another, and randomness
# comes from a key that you pass. In return, JAX can compile any function, map it and differentiate
# it.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jax_linclass as lc

row_key, label_key, order_key = jax.random.split(jax.random.key(0), 3)
rows = jax.random.normal(row_key, (1100, 20))
labels = jax.random.bernoulli(label_key, jax.nn.sigmoid(rows[:, :4].sum(axis=1))).astype(int)
x, y, held = rows[:100], labels[:100], (rows[100:], labels[100:])

# %% [markdown]
# ## Explicit state and keys
#
# The old state outlives the step. The same key gives the same run, and another key another.

# %%
sgd = optax.sgd(0.3)
start = lc.init_state(lc.init_params(20, 2), sgd)
moved, _ = lc.train_step(start, x, y, optimizer=sgd)
assert not start.params.w.any() and moved.params.w.any()

one, same, other = (
    lc.train(key, start, x, y, optimizer=sgd, batch_size=10)[0].params.w
    for key in (order_key, order_key, jax.random.fold_in(order_key, 1))
)
assert (one == same).all() and (one != other).any()

# %% [markdown]
# ## jit
#
# `jax.jit` runs the Python once, to record what it does, and compiles the record. A side effect
# shows it: three calls, one entry.

# %%
traces = []


@jax.jit
def accuracy(params, x, y):
    traces.append(x.shape)
    return jnp.mean(lc.predict(params, x) == y)


print([f"{accuracy(start.params._replace(w=w), *held):.1%}" for w in (one, same, other)])
assert len(traces) == 1

# %% [markdown]
# ## vmap over rows
#
# `jax.vmap` turns a function of one thing into a function of many. Here it gives each row's own
# gradient. Their mean is the gradient of the batch.

# %%
per_row = jax.vmap(lc.grad, in_axes=(None, 0, 0))(moved.params, x, y)
print("one gradient per row:", per_row.w.shape)
assert np.allclose(per_row.w.mean(axis=0), lc.grad(moved.params, x, y).w, atol=1e-6)

# %% [markdown]
# ## scan, and vmap over models
#
# `jax.lax.scan` is a loop whose state is explicit, so it compiles as one program. Mapped over
# learning rates, that program trains several models side by side.


# %%
def losses_at(rate):
    sgd = optax.sgd(rate)

    def step(state, _):
        state, metrics = lc.train_step(state, x, y, optimizer=sgd, verify=False)
        return state, metrics.loss

    return jax.lax.scan(step, lc.init_state(start.params, sgd), length=50)[1]


rates = jnp.array([0.03, 0.3, 3.0])
curves = jax.vmap(losses_at)(rates)

state = start
for expected in curves[1]:  # the same as Python's loop
    state, metrics = lc.train_step(state, x, y, optimizer=sgd)
    assert np.isclose(metrics.loss, expected, atol=1e-5)

# %% [markdown]
# ## A derivative through a whole fit
#
# `fit` is a function too, from a penalty to the best weights. So the held-out loss has a slope in
# the penalty, and we can descend on that in place of searching a grid.


# %%
@jax.jit
@jax.value_and_grad
def held_out(log_l2):
    return lc.loss(lc.fit(x, y, l2=jnp.exp(log_l2), n_classes=2).params, *held)


trail = [jnp.float32(-8)]
for _ in range(25):
    trail.append(trail[-1] - 15 * held_out(trail[-1])[1])

grid = jnp.linspace(-9, 1, 41)
values, slopes = np.array([held_out(point) for point in grid]).T
print(f"descent finds l2 = {np.exp(trail[-1]):.3f}, a grid {np.exp(grid[values.argmin()]):.3f}")
assert np.allclose(np.gradient(values, grid)[1:-1], slopes[1:-1], atol=1e-3)
assert held_out(trail[-1])[0] <= values.min() + 1e-4

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(curves.T, label=[f"rate {rate:g}" for rate in rates])
left.set(xlabel="step", ylabel="loss", title="Three models, one vmap")
left.legend()
right.semilogx(np.exp(grid), values, label="a grid of fits")
right.plot(np.exp(trail), [held_out(point)[0] for point in trail], "o", label="descent on l2")
right.set(xlabel="l2", ylabel="held-out loss", title="A derivative through fit")
right.legend()
figure.savefig("07_functional_style.png")

# %% [markdown]
# ## Exercises
#
# 1. Train with eight keys in one `jax.vmap`. Check one of the runs against a plain call, and pass
#    all eight models to `lc.predict` at once.
# 2. Take `jax.grad` of the held-out loss in `fit`'s `sample_weight`. Drop the ten rows that it says
#    do most harm. Does the held-out loss fall?
#
# The answers are in `solutions/07_functional_style.py`.
