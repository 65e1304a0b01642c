import jax
import numpy as np
import optax
import pytest
from scipy import sparse

import jax_linclass as lc
from jax_linclass.inputs import sources
from tests import oracle

X, Y = oracle.draw(3, n=1000)
X, Y = X[np.argsort(Y)], np.sort(Y)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 10_000)


@pytest.fixture
def mapped(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return np.load(tmp_path / "x.npy", mmap_mode="r")


def source(x=X):
    return [(x[start : start + 70], Y[start : start + 70]) for start in range(0, 1000, 70)]


def test_streams_reach_the_optimum(mapped):
    def refilled():
        buffer = np.empty((50, 4))
        for start in range(0, 1000, 50):
            buffer[:] = X[start : start + 50]
            yield buffer, Y[start : start + 50]

    least = oracle.objective(oracle.newton(X, Y, 0.01), X, Y, 0.01)
    for data in [(mapped, Y), (source(),), (refilled,), (source(sparse.csr_array(X)),)]:
        assert oracle.objective(lc.fit(*data, l2=0.01).params, X, Y, 0.01) == pytest.approx(
            least, rel=1e-7
        )


def test_rows_sorted_by_class_train_as_well_as_shuffled_ones(mapped):
    sgd = optax.sgd(0.1)
    state, least = (
        lc.init_state(lc.init_params(4, 3), sgd),
        oracle.objective(oracle.newton(X, Y), X, Y),
    )
    for data in [(mapped, Y), (source(),)]:
        end, history = lc.train(
            jax.random.key(0), state, *data, optimizer=sgd, epochs=6, batch_size=20
        )
        assert history.step[-1] == 300 and oracle.objective(end.params, X, Y) < 1.01 * least


def test_bad_sources_are_named():
    with pytest.raises(ValueError, match="read only once"):
        lc.fit(iter(source()))
    shrinking = source()
    with pytest.raises(ValueError, match="same rows every time"):
        lc.fit(lambda: shrinking.pop() and shrinking, l2=0.01)
    with pytest.raises(ValueError, match="NaN at row 900, column 0"):
        lc.fit(source(np.where(np.arange(1000)[:, None] == 900, np.nan, X)), l2=0.01)


@pytest.mark.parametrize("x", [X, sparse.csr_array(X)], ids=["dense", "sparse"])
def test_a_source_may_change_its_order_but_not_its_rows(x):
    rng = np.random.default_rng(0)

    def shuffled():
        return [(x[rows], Y[rows]) for rows in np.array_split(rng.permutation(1000), 7)]

    assert lc.fit(shuffled, l2=0.01).objective == pytest.approx(lc.fit(X, Y, 0.01).objective)
    for changing in (lambda: [(x * rng.random(), Y)], lambda: [(x, rng.permutation(Y))]):
        with pytest.raises(ValueError, match="changed between passes"):
            lc.fit(changing, l2=0.01)
    once = iter(source())
    with pytest.raises(ValueError, match="changed between passes"):
        lc.fit(lambda: once, l2=0.01)


@pytest.mark.parametrize("jit", [False, True])
def test_the_proof_on_a_stream_bounds_the_distance(mapped, monkeypatch, jit):
    oracle.offer_only(monkeypatch, "blocks")
    least, rng = oracle.objective(oracle.newton(X, Y, 0.01), X, Y, 0.01), np.random.default_rng(0)

    def reordered():
        return [source()[i] for i in rng.permutation(15)]

    for data in [(mapped, Y), (reordered,)]:
        result = lc.fit(*data, l2=0.01, tol=1e-3, jit=jit)
        assert 0 < oracle.objective(result.params, X, Y, 0.01) - least <= result.gap
