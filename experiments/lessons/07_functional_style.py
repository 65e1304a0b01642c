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

figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
axes.plot(curves.T, label=[f"rate {rate:g}" for rate in rates])
axes.set(xlabel="step", ylabel="loss", title="Three models, one vmap")
axes.legend()
figure.savefig("07_three_models.png")

# %% [markdown]
# ## Exercises
#
# 1. Train with eight keys in one `jax.vmap`. Check one of the runs against a plain call, and pass
#    all eight models to `lc.predict` at once.
# 2. Private training clips each row's gradient to a length of at most 1 before it takes the mean.
#    Write that with `jax.vmap`. What does `lc.check_grad` say of it?
#
# The answers are in `solutions/07_functional_style.py`.
