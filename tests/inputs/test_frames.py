import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jax_linclass as lc
from tests import oracle

X, Y = oracle.draw(3)
COLUMNS = {"size": X[:, 0], "age": np.arange(200) % 7, "flag": X[:, 1] > 0}


@pytest.mark.parametrize("frame", [pd.DataFrame(COLUMNS).convert_dtypes(), pl.DataFrame(COLUMNS)])
def test_a_frame_fits_like_its_numbers(frame):
    x = np.column_stack(list(COLUMNS.values()))
    oracle.assert_close(lc.fit(frame, Y, 0.1).params, oracle.newton(x, Y, 0.1))


@pytest.mark.parametrize(
    ("library", "column", "message"),
    [
        (pd, pd.Categorical(np.arange(200) % 4), "'rank' is categorical"),
        (pl, pl.Series(["1", "2"] * 100, dtype=pl.Categorical), "'rank' is categorical"),
        (pd, ["a", "b"] * 100, "'rank' must hold real numbers"),
        (pd, pd.date_range("2020", periods=200), "'rank' must hold real numbers"),
        (pd, pd.array([True, None] * 100), "NaN at row 1, column 'rank'"),
        (pl, [1, 2, None, 4] * 50, "NaN at row 2, column 'rank'"),
        (pd, 2**60 + np.arange(200), "column 'rank' of x are too large"),
    ],
)
def test_a_bad_column_is_named(library, column, message):
    frame = library.DataFrame(COLUMNS | {"rank": column})
    with pytest.raises(ValueError, match=message):
        lc.fit(frame, Y, 0.1)
    with pytest.raises(ValueError, match=message):
        lc.predict(lc.fit(library.DataFrame(COLUMNS | {"rank": Y % 2}), Y, 0.1).params, frame)


def test_separating_and_unidentified_columns_are_named():
    with pytest.raises(lc.SeparationError, match="columns: 'leak'") as caught:
        lc.fit(pd.DataFrame(COLUMNS | {"leak": (Y == 1) & (np.arange(200) < 20)}), Y)
    assert caught.value.columns == [3]
    frame = pd.DataFrame(COLUMNS | {"months": 12 * COLUMNS["age"]})
    with pytest.raises(ValueError, match=r"\['age', 'months'\]"):
        lc.summary(lc.fit(frame, Y), frame, Y)


def test_returned_arrays_are_in_c_order():
    x = np.asfortranarray(X)
    result, table = lc.fit(x, Y, np.full(4, 0.1)), lc.summary(lc.fit(x, Y), x, Y)
    results = [
        result,
        lc.fit(np.float32(x), Y, 0.1),
        lc.path(x, Y, [1.0, 0.1]),
        lc.fit_many(x, Y, np.ones((5, 200)), 0.02),
        lc.standard_errors(result, x, Y),
        lc.influence(result, x, Y),
        lc.grad(result.params, x, Y),
        lc.predict_proba(result.params, x),
        (table.coefficient, table.standard_error),
    ]
    assert all(np.asarray(leaf).flags.c_contiguous for leaf in jax.tree.leaves(results))
