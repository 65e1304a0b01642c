import copy
import pickle

import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest

import jax_linclass as lc
from jax_linclass.estimator import LogisticRegression
from tests import oracle

X, Y = oracle.draw(d=3)
FRAME, KEY = pd.DataFrame(X, columns=[*"abc"]), jax.random.key(0)
FITS = {
    "fit": lambda x: lc.fit(x, Y).params,
    "path": lambda x: jax.tree.map(lambda a: a[1], lc.path(x, Y, [1, 0.1]).params),
    "bootstrap": lambda x: lc.bootstrap(KEY, x, Y, 2).params,
    "labels": lambda x: lc.fit_multilabel(x, np.c_[Y, 1 - Y]).params,
    "folds": lambda x: lc.cross_validate(KEY, x, Y, [0.1]).fit.params,
    "copies": lambda x: copy.deepcopy(pickle.loads(pickle.dumps(lc.fit(x, Y).params))),
}


@pytest.mark.parametrize("name", FITS)
def test_columns_are_matched_by_name(name):
    params = FITS[name](FRAME)
    for frame in (FRAME[[*"cab"]], FRAME.assign(y=Y), pl.DataFrame(FRAME[[*"bca"]])):
        oracle.assert_close(lc.predict_proba(params, frame), lc.predict_proba(params, X))
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['b'\]"):
        lc.predict(params, FRAME.rename(columns={"b": "z"}))


def test_losses_and_steps_match_columns_too():
    params, sgd = lc.fit(FRAME, Y, 0.1).params, optax.sgd(0.1)
    state = lc.init_state(params, sgd)
    for fn in (
        lambda x: lc.grad(params, x, Y),
        lambda x: lc.train_step(state, x, Y, sgd)[0].params,
        lambda x: lc.train(KEY, state, x, Y, optimizer=sgd, epochs=1)[0].params,
    ):
        oracle.assert_close(fn(FRAME[[*"cab"]]), fn(X), 1e-6)


def test_weights_that_do_not_know_their_columns_ask_for_an_array():
    w, b = lc.fit(FRAME, Y).params
    for unknown in (w[::-1], w[[2, 0, 1]], 2 * w, lc.fit(X, Y).params.w):
        with pytest.raises(ValueError, match="to_numpy"):
            lc.predict(lc.Params(unknown, b), FRAME)
    with pytest.warns(UserWarning, match="to_numpy"):
        lc.loss(lc.Params(2 * w, b), FRAME, Y)
    assert lc.predict(lc.Params(2 * w, b), pd.DataFrame(X)).shape == (200,)


def test_pandas_arguments_in_another_order_are_refused():
    x, y = FRAME.sort_values("a"), pd.Series(Y)
    for call in (
        lambda: lc.fit(x, y),
        lambda: lc.fit(x, y[x.index], sample_weight=y + 1),
        lambda: lc.fit(FRAME, y, pd.Series([1, 2, 3], [*"cab"])),
        lambda: lc.cross_validate(KEY, x, y[x.index], groups=pd.Series(np.arange(200))),
        lambda: lc.fit([(x, y)]),
        lambda: LogisticRegression().fit(x, y),
    ):
        with pytest.raises(ValueError, match="different orders"):
            call()
    with pytest.raises(ValueError, match="Batch 1 has the columns"):
        lc.fit([(FRAME, Y), (FRAME[[*"cab"]], Y)])
    oracle.assert_close(lc.fit(x, y[x.index]).params, lc.fit(X, Y).params)
