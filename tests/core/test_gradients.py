import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

import jax_linclass as lc
from jax_linclass.core import gradients
from tests import oracle


def random_params(rng, k, d=4):
    return lc.Params(rng.normal(size=(d, k)), rng.normal(size=k))


@given(st.integers(0, 999), st.sampled_from([1, 2, 3]), st.booleans())
def test_loss_and_gradient_match_numpy(seed, k, soft):
    rng, n_classes = np.random.default_rng(seed), max(k, 2)
    x, y = oracle.draw(n_classes, seed)
    y = rng.dirichlet(np.ones(n_classes), len(x)) if soft else y
    params, weight, l2 = random_params(rng, k), rng.random(len(x)), rng.random(4)
    assert lc.loss(params, x, y, l2, weight) == pytest.approx(
        oracle.objective(params, x, y, l2, 0, weight), rel=1e-12
    )
    oracle.assert_close(
        lc.grad(params, x, y, l2, weight), oracle.gradient(params, x, y, l2, weight), 1e-12
    )


@pytest.mark.parametrize("k", [1, 3])
def test_squared_error_gradient_matches_finite_differences(k):
    x, y = oracle.draw(max(k, 2))
    params = random_params(np.random.default_rng(1), k)

    def value(flat):
        p = oracle.proba((flat[:-k].reshape(4, k), flat[-k:]), x)
        return ((p - oracle.shares(y, max(k, 2)))[:, -k:] ** 2).sum(axis=1).mean()

    flat = np.r_[params.w.ravel(), params.b]
    slopes = [(value(flat + h) - value(flat - h)) / 2e-6 for h in 1e-6 * np.eye(len(flat))]
    found = lc.grad(params, x, y, kind="squared_error")
    assert lc.loss(params, x, y, kind="squared_error") == pytest.approx(value(flat))
    oracle.assert_close(np.r_[found.w.ravel(), found.b], np.array(slopes))


@pytest.mark.parametrize("k", [1, 3])
def test_huge_and_zero_logits(k):
    x, y = jnp.array([[1e6], [-1e6]]), jnp.array([0, 1])
    params = lc.Params(jnp.arange(1.0, k + 1)[None], jnp.zeros(k))
    assert lc.loss(params, x, y) == pytest.approx(1e6 if k == 1 else 1.5e6)
    assert np.isfinite(ravel_pytree(lc.grad(params, x, y))[0]).all()
    zero = lc.init_params(1, max(k, 2))
    oracle.assert_close(
        jax.grad(lc.loss)(zero, x / 1e6, y), oracle.gradient(zero, np.array(x / 1e6), y), 1e-6
    )


def test_vmap_over_rows_and_penalties():
    x, y = oracle.draw(3)
    params = random_params(np.random.default_rng(0), 3)
    each = jax.vmap(lc.grad, (None, 0, 0))(params, x, y)
    oracle.assert_close([part.mean(axis=0) for part in each], oracle.gradient(params, x, y), 1e-5)
    values = jax.vmap(lambda l2: lc.loss(params, x, y, l2))(jnp.array([0.0, 2.0]))
    assert values[1] - values[0] == pytest.approx(np.sum(params.w**2), rel=1e-5)


@pytest.mark.parametrize(
    ("n_classes", "dtype"), [(2, np.float32), (3, np.float32), (3, np.float64)]
)
def test_check_catches_one_percent_and_is_quiet_at_the_optimum(n_classes, dtype):
    x, y = oracle.draw(n_classes)
    x = (x * [1, 1e3, 1e-3, 1]).astype(dtype)
    optimum = lc.Params(*(part.astype(dtype) for part in oracle.newton(x, y, 0.01)))
    assert lc.check_grad(optimum, x, y, l2=0.01) < 1e-4
    start = lc.init_params(4, n_classes)
    assert lc.check_grad(start, x, y) < 1e-5
    for part in ("w", "b"):

        def wrong(*args, part=part):
            right = lc.grad(*args)
            return right._replace(**{part: 1.01 * getattr(right, part)})

        assert lc.check_grad(start, x, y, wrong) == pytest.approx(0.01, rel=0.01)


def test_hand_gradient_owes_nothing_to_autodiff(monkeypatch):
    for name in ("grad", "vjp", "jvp", "value_and_grad"):
        monkeypatch.setattr(jax, name, None)
    x, y = oracle.draw(3, n=7)
    params = lc.init_params(4, 3)
    oracle.assert_close(gradients.grad(params, x, y), oracle.gradient(params, x, y), 1e-6)


@pytest.mark.parametrize(("n", "d", "k"), [(9001, 300, 3), (70_001, 40, 1)])
def test_a_large_gradient_counts_every_row_once(n, d, k):
    rng = np.random.default_rng(0)
    x, y = oracle.draw(max(k, 2), n=n, d=d)
    params = random_params(rng, k, d)
    for weight in (None, rng.random(n)):
        oracle.assert_close(
            lc.grad(params, x, y, 0.1, weight), oracle.gradient(params, x, y, 0.1, weight), 1e-12
        )


@pytest.mark.parametrize("label", [-1, 3, 0.5, 2**32])
def test_bad_labels_raise_or_give_nan(label):
    params, x, y = lc.init_params(1, 3), np.ones((2, 1)), np.array([0, label])
    for fn in (lc.loss, lc.grad):
        with pytest.raises(ValueError, match="row 1"):
            fn(params, x, y)
    assert np.isnan(jax.jit(lambda x: lc.loss(params, x, y))(x))


@pytest.mark.parametrize(("n", "d"), [(6144, 1000), (6145, 1000), (1536, 5000)])
def test_half_precision_is_widened_in_blocks_that_count_every_row_once(n, d):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(n, d)).astype(np.float16), rng.integers(3, size=n)
    params = lc.Params(np.float32(rng.normal(size=(d, 3)) / 30), np.zeros(3, "f"))
    weight = rng.random(n, np.float32)
    expected = oracle.gradient(params, x.astype(float), y, 0.1, weight)
    oracle.assert_close(lc.grad(params, x, y, 0.1, weight), expected, 1e-5)
    if jax.default_backend() == "cpu":
        program = jax.jit(lc.grad).lower(params, x, y).compile()
        assert program.memory_analysis().temp_size_in_bytes < 2 * x.nbytes  # a whole wide copy


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float32])
@pytest.mark.parametrize(("n", "n_classes"), [(30_000, 2), (29_989, 2), (70_000, 3)])
def test_large_x_in_any_precision_is_summed_in_float32(n, n_classes, dtype):
    x, y = oracle.draw(n_classes, n=n, d=54)
    x, zeros = x.astype(dtype), lc.init_params(54, n_classes)
    params = zeros._replace(
        w=zeros.w + np.linspace(-0.2, 0.2, zeros.w.size, dtype="f").reshape(54, -1)
    )
    found, wide = (lc.loss(params, x, y), lc.grad(params, x, y)), x.astype(float)
    assert found[1].w.dtype == np.float32
    oracle.assert_close(
        found, (oracle.objective(params, wide, y), oracle.gradient(params, wide, y)), 1e-5
    )


def test_derivatives_reach_a_large_x_in_half_precision():
    x, y = oracle.draw(3, n=70_000, d=54)
    params = lc.Params(np.linspace(-1, 1, 162, dtype="f").reshape(54, 3) ** 3, np.zeros(3, "f"))
    slope = jax.grad(lambda x: len(y) * lc.loss(params, x, y))(jnp.asarray(x, jnp.bfloat16))
    expected = (oracle.proba(params, x) - np.eye(3)[y]) @ params.w.T
    oracle.assert_close(np.asarray(slope, float), expected, 0.02)
