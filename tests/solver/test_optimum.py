import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import jax_linclass as lc
from tests import oracle


def awkward(seed, n_classes, dtype):
    """Any units, offsets, near-copies, constants, rare classes, skewed weights and penalties."""
    rng = np.random.default_rng(seed)
    x, y = oracle.draw(n_classes, seed)
    if rng.random() < 0.3:
        x[:, 1] = x[:, 0] + 10 ** rng.uniform(-4, -1) * x[:, 1]
    if rng.random() < 0.3:
        y = np.where((y == 1) & (np.cumsum(y == 1) > 2), 0, y)
    if rng.random() < 0.2:
        x[:, 3] = 1
    offset = 10 ** rng.uniform(-1, 3 if dtype == np.float32 else 6, 4) * rng.integers(2, size=4)
    x = ((x + offset) * 10 ** rng.uniform(-6, 9, 4)).astype(dtype)
    return x, y, 10 ** rng.uniform(-9, 4), np.exp(rng.normal(size=len(y)) * rng.choice([0, 2]))


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.sampled_from([np.float32, np.float64]))
def test_awkward_data_reaches_the_optimum(seed, n_classes, dtype):
    x, y, l2, weight = awkward(seed, n_classes, dtype)
    result = lc.fit(x, y, l2, sample_weight=weight, n_classes=n_classes)
    best = oracle.newton(x, y, l2, weight, n_classes=n_classes)
    assert np.abs(lc.predict_proba(result.params, x) - oracle.proba(best, x)).max() < 1e-4


@pytest.mark.parametrize("name", ["whole", "blocks", "diagonal", "shared basis"])
def test_every_preconditioner_arrives_with_a_true_gap(name, monkeypatch):
    oracle.offer_only(monkeypatch, name, n_rows=100)

    @settings(max_examples=40)
    @given(st.integers(0, 10**6), st.sampled_from([1e-4, 1e-7]))
    def check(seed, tol):
        x, y, l2, weight = awkward(seed, 3, np.float64)
        result = lc.fit(x, y, l2, sample_weight=weight, n_classes=3, tol=tol)
        best = oracle.newton(x, y, l2, weight, n_classes=3)
        found, least = (oracle.objective(p, x, y, l2, 0, weight) for p in (result.params, best))
        assert found - least <= result.gap + 1e-9 * least
        assert result.gap <= tol * found and result.objective == pytest.approx(found, rel=1e-8)

    check()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_collinear_columns_among_thousands_of_sparse_ones(dtype):
    x, y = oracle.draw(n=6000)
    x = (x @ (1e4 + np.diag([0, 10, 1, 100]))).astype(dtype)
    own_column = sparse.eye_array(6000, dtype=dtype)
    l2 = np.r_[np.full(6000, 1e3), np.full(4, 1e-7)]  # so strong that the sparse ones do nothing
    result = lc.fit(sparse.hstack([own_column, x]), y, l2)
    least = oracle.objective(oracle.newton(x, y, 1e-7), x, y, 1e-7)
    assert result.objective == pytest.approx(least, rel=1e-6)


def test_float32_at_size_matches_scikit_learn():
    x, y = load_digits(return_X_y=True)
    x, y = np.tile(x, (3, 1)), np.tile(y, 3)
    result = lc.fit(x.astype(np.float32), y, l2=0.1)
    peer = LogisticRegression(C=10 / len(y), solver="newton-cholesky", tol=1e-10).fit(x, y)
    least = oracle.objective((peer.coef_.T, peer.intercept_), x, y, 0.1)
    assert result.params.w.dtype == np.float32 and abs(result.params.b.sum()) < 1e-4
    assert oracle.objective(result.params, x, y, 0.1) == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_units(scale):
    x, y = oracle.draw()
    w, b = lc.fit(x * scale, y).params
    oracle.assert_close((w * scale, b), oracle.newton(x, y))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_soft_labels_weights_offsets_and_penalties_per_feature(n_classes):
    rng = np.random.default_rng(0)
    x, _ = oracle.draw()
    y, weight = rng.dirichlet(np.ones(n_classes), 200), rng.random(200)
    offset, l2 = rng.normal(size=(200, n_classes - (n_classes == 2))), np.array([0, 0.1, 1, 10])
    result = lc.fit(x, y, l2, sample_weight=weight, offset=offset)
    oracle.assert_close(result.params, oracle.newton(x, y, l2, weight, offset))
    sparser = lc.fit(x, y, l2, 0.02, weight, offset)
    assert oracle.optimality_error(sparser.params, x, y, l2, 0.02, weight, offset) < 1e-8
    assert (sparser.params.w == 0).any()


def test_whole_weights_equal_repeated_rows():
    x, y = oracle.draw(3, n=100)
    counts = np.arange(100) % 3
    repeated = lc.fit(x.repeat(counts, axis=0), y.repeat(counts), 0.01)
    oracle.assert_close(lc.fit(x, y, 0.01, sample_weight=counts).params, repeated.params)


def test_two_column_softmax_is_logistic_at_half_the_penalty():
    x, y = oracle.draw()
    w, b = lc.fit(x, y, l2=0.05).params
    slopes = lc.grad(lc.Params(np.c_[-w, w] / 2, np.r_[-b, b] / 2), x, y, l2=0.1)
    oracle.assert_close(slopes, (np.zeros((4, 2)), np.zeros(2)))


def test_no_bias():
    x, y = oracle.draw(3)
    result = lc.fit(x + 5, y, 0.01, bias=False)
    assert not result.params.b.any()
    assert np.abs(oracle.gradient(result.params, x + 5, y, 0.01)[0]).max() < 1e-8


def test_warm_start_at_the_optimum_takes_no_work():
    x, y = oracle.draw(3)
    cold = lc.fit(x + 100, y, 0.01)
    assert lc.fit(x + 100, y, 0.01, init=cold.params).n_iter <= 1 < cold.n_iter


def test_collinear_columns_get_the_least_norm():
    x, y = oracle.draw(3, d=2)
    wide = np.c_[x, 3 * x[:, 0] - x[:, 1], np.full(200, 7.0)]
    w, _ = oracle.newton(x, y)
    result = lc.fit(wide, y)
    oracle.assert_close(result.params.w, np.linalg.pinv([[1, 0, 3, 0], [0, 1, -1, 0]]) @ w, 1e-6)
    oracle.assert_close(oracle.proba(result.params, wide), oracle.proba(oracle.newton(x, y), x))


def test_absent_class_keeps_its_column():
    x, y = oracle.draw()
    p = lc.predict_proba(lc.fit(x, 2 * y, l2=0.02, n_classes=3).params, x)
    assert not p[:, 1].any()
    oracle.assert_close(p[:, ::2], oracle.proba(oracle.newton(x, y, 0.01), x))


def test_more_columns_than_rows():
    x, y = oracle.draw(3, n=40, d=900)
    for l2 in (1e-9, 1.0):
        basis = np.linalg.qr(x.T)[0]  # the optimum lies in the span of the rows
        least = oracle.objective(oracle.newton(x @ basis, y, l2), x @ basis, y, l2)
        assert oracle.objective(lc.fit(x, y, l2).params, x, y, l2) == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize(("n_classes", "d"), [(2, 30), (4, 30), (3, 6000)])
def test_l1_meets_the_optimality_conditions(n_classes, d):
    x = sparse.random_array((250, d), density=8 / d, rng=0, format="csr")
    y = np.argmax(
        x @ np.random.default_rng(0).normal(size=(d, n_classes))
        + oracle.draw(n=250, d=n_classes)[0],
        axis=1,
    )
    x = x.toarray() if d < 100 else x
    for l2, l1 in [(0.0, 2e-3), (1e-3, 1e-3), (0.0, 10.0)]:
        result = lc.fit(x, y, l2, l1)
        assert oracle.optimality_error(result.params, x, y, l2, l1) < 1e-6
        assert (result.params.w == 0).any() and result.params.w.any() == (l1 < 10)


def test_every_storage_gives_the_same_answer():
    from jax.experimental.sparse import BCOO

    x, y = oracle.draw(3)
    x = np.where(x > 0, x, 0).astype(np.float32) + np.float32([0, 0, 0, 1e4])
    expected = oracle.proba(oracle.newton(x, y, 0.01), x)
    for stored in (
        np.asfortranarray(x),
        jnp.asarray(x),
        x.tolist(),
        sparse.csc_matrix(x),
        BCOO.fromdense(x),
    ):
        oracle.assert_close(oracle.proba(lc.fit(stored, y, 0.01).params, x), expected, 1e-6)


def test_similar_calls_compile_nothing():
    x, y = oracle.draw(3)
    lc.fit(x, y, 0.1, jit=True)
    with oracle.compilations() as seen:
        lc.fit(x[:190], y[:190], 2, jit=True)
        lc.fit(x, y, np.float32(0.3), sample_weight=np.arange(200), tol=1e-9, max_iter=99, jit=True)
        assert not seen
        jax.jit(lambda v: v + 12345)(1.0)
    assert seen
