import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jax_linclass as lc
from tests import oracle

LOGISTIC = lc.Params(jnp.array([[1.0], [-2.0]]), jnp.array([0.5]))


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit, lambda fn: jax.vmap(fn, (None, 0))])
def test_literal_values(wrap):
    x = jnp.array([[1.0, 0.75], [np.log(3) - 0.5, 0.0], [0.0, 1.0]])
    oracle.assert_close(wrap(lc.logits)(LOGISTIC, x), np.array([[0], [np.log(3)], [-1.5]]), 1e-6)
    oracle.assert_close(
        wrap(lc.predict_proba)(LOGISTIC, x)[:2], np.array([[0.5, 0.5], [0.25, 0.75]]), 1e-6
    )
    assert wrap(lc.predict)(LOGISTIC, x).tolist() == [1, 1, 0]


def test_softmax_tie_goes_to_the_first_class():
    params = lc.init_params(2, 3)
    chex.assert_shape(params, [(2, 3), (3,)])
    assert lc.predict(params, np.ones((2, 2))).tolist() == [0, 0]


def test_float64_data_gets_a_float64_answer_with_no_global_setting():
    params = lc.Params(np.array([[1.0]]), np.array([-1.7e9]))
    p = lc.predict_proba(params, np.array([[1.7e9 + 1]]))
    assert isinstance(p, np.ndarray) and p.dtype == np.float64
    assert p[0, 1] == pytest.approx(1 / (1 + np.exp(-1)), abs=1e-14)
    assert jnp.zeros(1).dtype == jnp.float32


def test_sparse_rows_predict_like_dense_ones():
    from jax.experimental.sparse import BCOO

    x = sparse.random_array((30, 20), density=0.5, rng=0, dtype=np.float32).toarray()
    x[3] = 0
    params = lc.Params(np.random.default_rng(0).normal(size=(20, 3)), np.ones(3))
    for stored in (sparse.csc_matrix(x), sparse.coo_array(x), BCOO.fromdense(x)):
        oracle.assert_close(lc.predict_proba(params, stored), oracle.proba(params, x))
    oracle.assert_close(jax.jit(lc.predict_proba)(params, stored), oracle.proba(params, x), 1e-5)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1, 2], [3, np.nan]], "NaN at row 1, column 1"),
        ([[np.inf, 0]], "infinity"),
        ([[1, 2, 3]], "3 features"),
    ],
)
def test_bad_rows_are_named(x, message):
    for fn in (lc.logits, lc.predict_proba, lc.predict):
        with pytest.raises(ValueError, match=message):
            fn(LOGISTIC, x)


def test_bad_rows_under_a_trace_give_no_plausible_answer():
    x = jnp.array([[jnp.nan, 0.0], [1.0, 0.0]])
    assert jax.jit(lc.predict)(LOGISTIC, x).tolist() == [-1, 1]
    assert np.isnan(jax.jit(lc.predict_proba)(LOGISTIC, x)[0]).all()
