import jax
import numpy as np
import pytest
from scipy import stats

from jax_linclass.training.shuffle import shuffle


@pytest.mark.parametrize("n", [1, 2, 60_001])
def test_it_is_a_permutation(n):
    assert (np.sort(shuffle(jax.random.key(n), n)) == np.arange(n)).all()


def test_all_orders_are_equally_likely():
    orders = jax.vmap(lambda key: shuffle(key, 5))(jax.random.split(jax.random.key(0), 24_000))
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 120 and stats.chisquare(counts).pvalue > 0.001


def test_batches_of_sorted_rows_mix_like_random_draws():
    classes = np.asarray(shuffle(jax.random.key(0), 60_000)).reshape(-1, 100) // 6000
    counts = [np.bincount(batch, minlength=10) for batch in classes]
    assert 0.001 < stats.chi2_contingency(counts).pvalue < 0.999
