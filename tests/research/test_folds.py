import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jax_linclass as lc
from jax_linclass.research.folds import dealt
from tests import oracle

KEY = jax.random.key(0)
X, Y = oracle.draw(3)


@given(st.integers(0, 1000), st.sampled_from([1, 30, 1e12]), st.integers(2, 7))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_every_repeat_is_held_out_once_and_classes_are_dealt_evenly(seed, size, n_folds):
    rng = np.random.default_rng(seed)
    classes, counts = rng.integers(3, size=20), rng.poisson(size, 20) * 1.0
    train, test = np.array([*dealt(rng, classes, counts, True, None, n_folds)]).swapaxes(0, 1)
    np.testing.assert_allclose([test.sum(axis=0), *(train + test)], [counts] * (n_folds + 1))
    assert np.ptp([np.bincount(classes, line) for line in test], axis=0).max() <= 1 + size / 1e9


def test_a_count_varies_between_folds_as_its_rows_would():
    rng, counts = np.random.default_rng(0), np.array([30.0, 70.0])
    drawn = [
        [f.test[0] for f in dealt(rng, np.zeros(2, int), counts, True, None, 5)] for _ in range(400)
    ]
    right = stats.hypergeom(100, 30, 20)
    np.testing.assert_allclose(np.mean(drawn, axis=0), right.mean(), rtol=0.06)
    np.testing.assert_allclose(np.var(drawn, axis=0), right.var(), rtol=0.25)


def test_only_counts_are_split():
    x, y, n = [[0], [0], [1], [1]] * 2, [0, 1] * 4, [300, 100, 100, 300] * 2
    entropy = stats.entropy([0.25, 0.75])
    scores = lc.cross_validate(KEY, x, y, [1e-6], folds=4, sample_weight=n)
    assert scores.log_loss.mean() == pytest.approx(entropy, abs=0.01)
    scores = lc.cross_validate(KEY, x, y, [1e-3], folds=4, sample_weight=n, weights="sampling")
    assert scores.log_loss.mean() > entropy + 0.1


def test_groups_of_a_rare_class_go_to_different_folds():
    groups = np.arange(200) // 4
    for seed in range(5):
        folds = dealt(np.random.default_rng(seed), (groups < 5) * 1, np.ones(200), False, groups, 5)
        assert [(test[:20].sum(), test.sum()) for _, test in folds] == [(4, 40)] * 5


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA, pd.NaT])
def test_a_missing_group_is_refused(gap):
    with pytest.raises(ValueError, match="groups is missing at row 199"):
        lc.cross_validate(KEY, X, Y, [1.0], groups=[*map(str, range(199)), gap])


def test_folds_that_never_train_on_what_they_score_are_refused():
    for options in ({"groups": Y, "folds": 3}, {"folds": Y}):
        with pytest.raises(ValueError, match="never trains on"):
            lc.cross_validate(KEY, X, Y, [1.0], **options)
