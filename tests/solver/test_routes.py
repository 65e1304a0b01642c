"""At once on NumPy, or compiled: the same answers, and few compilations."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from scipy import sparse

import jax_linclass as lc
from jax_linclass.inputs.batch import Batch
from jax_linclass.rows import host
from jax_linclass.runtime.profile import device_profile
from jax_linclass.runtime.threads import n_threads
from jax_linclass.solver import task
from tests import oracle

KEY = jax.random.key(0)
X, Y = oracle.draw(3, n=137, d=5)  # a shape that no other test has compiled

# Each call, and the most programs that it may compile.
CALLS = {
    "fit": (lambda **jit: lc.fit(X, Y, 0.1, **jit).params, 2),
    "lasso": (lambda **jit: lc.fit(sparse.csr_array(X), Y, l1=0.02, **jit).params, 2),
    "redundant": (lambda **jit: lc.fit(np.c_[X, X[:, 0]], Y, **jit).params, 5),
    "progress": (lambda **jit: lc.fit(X, Y, 0.1, progress=lambda *_: None, **jit).params, 6),
    "path": (lambda **jit: lc.path(X, Y, **jit).params, 5),
    "cross_validate": (lambda **jit: lc.cross_validate(KEY, X, Y, [1, 0.1], **jit).log_loss, 3),
    "bootstrap": (lambda **jit: lc.bootstrap(KEY, X, Y, 9, 0.1, **jit).objective, 3),
}


@pytest.mark.parametrize("name", CALLS)
def test_both_routes_agree_within_a_budget_of_compilations(name):
    call, budget = CALLS[name]
    lc.fit(X[:, :1], Y, 1.0, jit=True)  # XLA's options are tried once
    expected = call(jit=False)
    with oracle.compilations() as seen:
        oracle.assert_close(call(), expected, 0)
        assert not seen
        oracle.assert_close(call(jit=True), expected, 1e-6)
    # An accelerator also compiles the passes that a CPU leaves to NumPy, and those in TF32.
    budget += 0 if device_profile().cached else 4
    assert len(seen) <= budget


def test_the_jitted_functions_compile_once():
    sgd, x, y = optax.sgd(0.1), *jax.device_put((np.float32(X), Y))
    state = lc.init_state(lc.init_params(5, 3), sgd)
    lc.train_step(state, x[:9], y[:9], sgd)
    for call, budget in [
        (lambda l2: lc.predict_proba(state.params, x), 1),
        (lambda l2: lc.loss(state.params, x, y, l2), 1),
        (lambda l2: lc.grad(state.params, x, y, l2), 1),
        (lambda l2: lc.train_step(state, x, y, sgd, l2=l2), 1),
        (lambda l2: lc.train(KEY, state, X, Y, optimizer=sgd, l2=l2), 5),
    ]:
        with oracle.compilations() as seen:
            call(0.1), call(0.2)
        assert len(seen) <= budget


def test_the_route_follows_from_the_arguments():
    def on_numpy(x=X, n_fits=1, **options):
        return task.open_task(Batch(x, Y), 3, task.Options(**options), n_fits=n_fits).data.on_numpy

    on_cpu = jax.device_put(X, jax.devices("cpu")[0])
    assert on_numpy() and on_numpy(sparse.csr_array(X)) and on_numpy(on_cpu)
    assert on_numpy(jax.numpy.asarray(X), jit=False) and not on_numpy(jit=True)
    assert on_numpy(n_fits=10**6)
    with pytest.raises(ValueError, match="jit=False"):
        jax.jit(lambda x: lc.fit(x, Y, jit=False))(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_rows_in_several_blocks(store, dtype):
    x, y = oracle.draw(4, n=30_000, d=60)
    assert len(task.open_task(Batch(store(x), y), 4, task.Options()).data.rows(x.dtype).blocks) > 1
    result = lc.fit(store(x.astype(dtype)), y, 1e-3)
    assert result.params.w.dtype == dtype
    assert np.abs(oracle.gradient(result.params, x, y, 1e-3)[0]).max() < 1e-4


@pytest.mark.parametrize("n_classes", [2, 6])
def test_working_sets_end_at_the_optimum_of_all_columns(n_classes):
    rng = np.random.default_rng(0)
    x = sparse.random_array((1500, 4000), density=0.01, rng=rng, format="csr")
    y = np.argmax(x @ rng.normal(size=(4000, n_classes)), axis=1)
    steps = []
    result = lc.fit(x, y, l1=4e-4, progress=lambda step, *_: steps.append(step))
    assert oracle.optimality_error(result.params, x, y, 0, 4e-4) < 1e-8
    assert steps == sorted(steps) and steps[-1] == result.n_iter


@pytest.mark.parametrize("l1", [0, 0.01])
def test_empty_columns_cost_no_steps_and_get_no_weight(l1):
    places, steps = np.array([3, 70, 900, 4000, 4999]), []
    x = sparse.csr_array(X) @ sparse.csr_array(np.arange(5000) == places[:, None]).astype(float)
    start = lc.Params(np.ones((5000, 3)), np.zeros(3))
    found = lc.fit(x, Y, 0.1, l1, init=start, progress=lambda step, *_: steps.append(step))
    oracle.assert_close((found.params.w[places], found.params.b), lc.fit(X, Y, 0.1, l1).params)
    assert not np.delete(found.params.w, places, axis=0).any() and found.l2.shape == ()
    assert steps[-1] == found.n_iter < 15
    losses = [lc.cross_validate(KEY, a, Y, [1, 0.1], l1=l1).log_loss for a in (x, X)]
    np.testing.assert_allclose(*losses, rtol=1e-5)
    wide, narrow = (lc.bootstrap(KEY, a, Y, 3, 0.1, l1) for a in (x, X))
    np.testing.assert_allclose(wide.params.w[:, places], narrow.params.w, atol=1e-3)
    assert wide.l2.shape == narrow.l2.shape
    x.data[1] = np.nan
    with pytest.raises(ValueError, match=f"column {x.indices[1]}"):
        lc.fit(x, Y, 0.1, l1)


def test_heavy_tails_and_rare_classes_take_few_steps():
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(5), [6000, 1500, 400, 20, 5])
    x = rng.normal(size=(5, 6))[y] * 2 + rng.normal(size=(len(y), 6))
    x[:, ::2] += rng.standard_t(1.1, (len(y), 3))
    assert lc.fit(x, y, 1 / len(y)).n_iter < 40


def test_with_the_default_compiler():
    env = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    command = [sys.executable, "-m", "tests.runtime.as_users_run"]
    subprocess.run(command, env=env, cwd=Path(__file__).parents[2], check=True, timeout=200)


def test_float64_arrays_that_a_trace_has_narrowed_keep_their_digits():
    x, y = oracle.draw(3, n=3000, d=100)
    weight, l2 = np.linspace(0.1, 1, len(y)), np.linspace(0.01, 0.1, x.shape[1])
    params = lc.fit(x, y, l2).params

    def results(params, x, y, l2, weight):
        fit = lc.fit(x, y, l2, sample_weight=weight, jit=True)
        return lc.grad(params, x, y, l2, weight), lc.loss(params, x, y, l2, weight), fit.objective

    arrays = params, x, y, l2, weight
    expected = results(*jax.tree.map(np.copy, arrays))
    narrowing = jax.jit(lambda one: sum((one * a).sum() for a in jax.tree.leaves(arrays)))
    assert narrowing(1.0).dtype == np.float32
    oracle.assert_close(results(*arrays), expected, 0)


def test_float32_gives_way_as_soon_as_its_rounding_bars_the_proof():
    x, y = oracle.draw(4, n=9000, d=60)
    result = lc.fit(x.astype(np.float32), y, 1e-7)
    least = oracle.objective(oracle.newton(x.astype(np.float32), y, 1e-7), x, y, 1e-7)
    assert oracle.objective(result.params, x, y, 1e-7) == pytest.approx(least, rel=1e-7)
    assert result.n_iter <= 20


def test_a_huge_x_is_shifted_and_widened_without_a_copy(monkeypatch):
    monkeypatch.setattr(host, "LARGEST_COPY", 0)
    x, y = oracle.draw(2, n=200_000, d=40)
    x = (x + 1000).astype(np.float32)
    tracemalloc.start()
    result = lc.fit(x, y, jit=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes * (0.7 + 0.2 * n_threads())  # a copy in float64 would be 2
    assert np.abs(oracle.gradient(result.params, x, y)[1]).max() < 1e-5


@pytest.mark.parametrize("n_classes", [2, 4])
def test_wide_data_takes_few_steps_in_the_space_of_its_rows(n_classes):
    x, y = oracle.draw(n_classes, n=60, d=700)
    x, y = np.r_[x, x[:5]] * np.geomspace(0.01, 100, 700) + 50, np.r_[y, y[5:10]]
    weight, offset = np.arange(65) % 3, np.sin(x[:, : 1 if n_classes == 2 else n_classes])
    steps, keywords = [], {"sample_weight": weight, "offset": offset}
    result = lc.fit(x, y, 0.1, progress=lambda step, *_: steps.append(step), **keywords)
    assert oracle.optimality_error(result.params, x, y, 0.1, 0, weight, offset) < 1e-5
    assert steps == sorted(steps) and steps[-1] == result.n_iter < 60
    for bias in (True, False):
        fits = lc.path(x, y, [10.0, 0.1], bias=bias, **keywords)
        for w, b, l2 in zip(*fits.params, fits.l2):
            assert np.abs(oracle.gradient((w, b), x, y, l2, weight, offset)[0]).max() < 1e-4
    x[7, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7, column 3"):
        lc.fit(x, y, 0.1)


def test_a_weak_penalty_on_wide_sparse_rows_takes_few_steps():
    rng = np.random.default_rng(0)
    words = np.minimum(rng.zipf(1.15, (600, 60)), 10**6) % 6000
    x = sparse.csr_array((np.full(words.size, 0.1), words.ravel(), 60 * np.arange(601)))
    x, y = sparse.vstack([x, x[:100]]), rng.integers(2, size=700)
    result = lc.fit(x, y, 1e-7)
    assert oracle.optimality_error(result.params, x, y, 1e-7, 0) < 1e-7
    assert result.n_iter < 350


def test_float64_data_is_proved_in_float64_after_a_start_in_float32(monkeypatch):
    oracle.start_in_float32(monkeypatch)
    x, y = oracle.draw(3, n=3000, d=5)
    x[:, 0] = x[:, 1] + 1e-9 * (y == 0) * (np.arange(3000) % 2)  # which float32 cannot see
    for columns, l2 in ((x[:, 1:], 1e-3), (x, 1e-20)):
        result = lc.fit(columns, y, l2, tol=1e-4)
        found = oracle.objective(result.params, columns, y, l2)
        assert result.objective == pytest.approx(found, rel=1e-7 if l2 < 1e-9 else 1e-13)
    blind = oracle.objective(oracle.newton(x[:, 1:], y), x[:, 1:], y)
    assert found < 0.99 * blind
    with pytest.raises(lc.ConvergenceError) as stopped:
        lc.fit(x[:, 1:], y, 1e-3, max_iter=2)
    last = stopped.value.result
    assert last.objective == pytest.approx(oracle.objective(last.params, x[:, 1:], y, 1e-3), 1e-13)
