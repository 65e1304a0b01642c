import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse

import jax_linclass as lc
from tests import oracle

KEY, SGD = jax.random.key(0), optax.sgd(0.5)
X, Y = oracle.draw(3)


def run(x=X, y=Y, key=KEY, optimizer=SGD, state=None, **options):
    state = state or lc.init_state(lc.init_params(4, 3), optimizer)
    return lc.train(
        key, state, x, y, optimizer=optimizer, **({"epochs": 3, "batch_size": 64} | options)
    )


def test_sgd_on_the_whole_batch_is_textbook_descent():
    state, expected = lc.init_state(lc.init_params(4, 3), SGD), (np.zeros((4, 3)), np.zeros(3))
    for _ in range(3):
        state, metrics = lc.train_step(state, X, Y, optimizer=SGD, l2=0.1)
        assert metrics.loss == pytest.approx(oracle.objective(expected, X, Y, 0.1), rel=1e-5)
        assert metrics.grad_error < 1e-5
        expected = [p - 0.5 * g for p, g in zip(expected, oracle.gradient(expected, X, Y, 0.1))]
    oracle.assert_close(state.params, expected, 1e-5)
    with pytest.raises(ValueError, match="label 3"):
        lc.train_step(state, X, Y + 1, optimizer=SGD, l2=0.1)


def test_optimisers_that_search_along_a_line_work():
    lbfgs = optax.lbfgs()
    state, _ = run(optimizer=lbfgs, epochs=25, batch_size=200, l2=0.1)
    oracle.assert_close(state.params, oracle.newton(X, Y, 0.1), 2e-3)


def test_every_row_is_used_once_an_epoch():
    def count_rows(params, x, y):
        return lc.Params(-2 * x.sum(axis=0)[:, None], 0 * params.b)

    state = lc.init_state(lc.init_params(23, 2), SGD)
    state, history = run(
        np.eye(23), np.ones(23), state=state, batch_size=5, grad_fn=count_rows, verify=False
    )
    assert (state.params.w == 3).all() and history.step.tolist() == [5, 10, 15]


def test_a_key_repeats_and_a_state_continues():
    whole, history = run()
    state = None
    for _ in range(3):
        state, _ = run(state=state, epochs=1)
    oracle.assert_close(state, whole, 1e-6)
    assert (history.grad_error < 1e-4).all()
    assert not np.allclose(run(key=jax.random.key(1))[0].params.w, whole.params.w)


def test_skewed_weights_lead_to_the_weighted_optimum():
    weight = np.where(np.arange(200) < 10, 50.0, 1.0)
    sgd = optax.sgd(optax.cosine_decay_schedule(0.1, 300 * 25))
    state, _ = run(optimizer=sgd, epochs=300, batch_size=8, sample_weight=weight, l2=0.05)
    oracle.assert_close(state.params, oracle.newton(X, Y, 0.05, weight), 0.01)


def test_sparse_rows_train_like_dense_ones():
    x = np.where(X > 0.3, X, 0)
    oracle.assert_close(run(sparse.csr_array(x))[0], run(x)[0], 1e-5)


def test_failures_say_what_to_change():
    with pytest.raises(lc.TrainingError, match="Correct grad_fn"):
        run(grad_fn=lambda *args: jax.tree.map(lambda g: 1.01 * g, lc.grad(*args)))
    with pytest.raises(lc.TrainingError, match="Lower the learning rate"):
        run(X * 1e3)
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        run(X * [1, np.nan, 1, 1])


def test_a_sweep_of_rates_is_one_vmap():
    states, history = jax.vmap(lambda rate: run(optimizer=optax.sgd(rate)))(jnp.array([0.5, 1e4]))
    oracle.assert_close(states.params.w[0], run()[0].params.w, 1e-5)
    assert history.diverged[:, -1].tolist() == [False, True]


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_the_check_is_as_sharp_in_half_precision(dtype):
    start = lc.init_state(lc.init_params(4, 3, dtype), SGD)
    state, history = run(state=start, l2=0.01)
    assert state.params.w.dtype == dtype and history.grad_error.max() < 1e-5
    assert np.allclose(history.loss, run(l2=0.01)[1].loss, rtol=0.01)
    with pytest.raises(lc.TrainingError, match="Correct grad_fn"):
        run(state=start, grad_fn=lambda *args: jax.tree.map(lambda g: 1.01 * g, lc.grad(*args)))
