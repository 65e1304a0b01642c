"""A student's mistake gets a message with the fix."""

import jax
import numpy as np
import optax
import pytest

import jax_linclass as lc
from tests import oracle

KEY, SGD = jax.random.key(0), optax.sgd(0.1)
X, Y = oracle.draw()
FIT, STATE = lc.fit(X, Y), lc.init_state(lc.init_params(4, 2), SGD)
PARAMS = FIT.params


def train(key=KEY, state=STATE, optimizer=SGD, **options):
    return lc.train(key, state, X, Y, optimizer=optimizer, **options)


MISTAKES = [
    (lambda: lc.predict(FIT, X), r"not a Fit\. Pass its `.params`"),
    (lambda: lc.loss(STATE, X, Y), "not a TrainState. Pass its"),
    (lambda: lc.init_state(FIT, SGD), "Pass its `.params`"),
    (lambda: lc.fit(X, Y, init=FIT), "init must be Params"),
    (lambda: lc.predict((STATE, None), X), "state.params"),
    (lambda: lc.predict(X, PARAMS), "comes first"),
    (lambda: lc.predict(PARAMS._asdict(), X), r"Params\(\*\*params\)"),
    (lambda: lc.grad(lc.Params(np.ones(4), 0.0), X, Y), r"w\[:, None\]"),
    (lambda: lc.predict(lc.Params(np.ones((3, 4)), np.ones(3)), X), r"w\.T"),
    (lambda: lc.grad(lc.path(X, Y, [1, 2]).params, X, Y), "jax.vmap"),
    (lambda: lc.init_params(X.shape, 2), r"x\.shape\[1\]"),
    (lambda: lc.init_state(PARAMS, 0.1), r"optax\.sgd\(0\.1\)"),
    (lambda: lc.train_step(STATE, X, Y, 0.3), r"optax\.sgd\(0\.3\)"),
    (lambda: train(optimizer=optax.sgd), "called with a rate"),
    (lambda: train(optimizer=optax.adam(0.1)), "another optimiser"),
    (lambda: lc.train_step(STATE, X, Y, optax.adam(0.1)), "another optimiser"),
    (lambda: train(state=PARAMS), "init_state"),
    (lambda: lc.train_step((STATE, None), X, Y, SGD), "state, metrics ="),
    (lambda: train(key=7), r"jax\.random\.key\(7\)"),
    (lambda: lc.train(STATE, X, Y, optimizer=SGD), "must be a random key"),
    (lambda: lc.bootstrap(0, X, Y), "random key"),
    (lambda: lc.cross_validate(X, Y, [1, 2]), "random key"),
    (lambda: train(key=jax.random.split(KEY)), "one key"),
    (lambda: train(lr=0.1), r"'lr'.* optimizer=optax\.sgd"),
    (lambda: train(epoch=3), "Did you mean.*epochs"),
    (lambda: lc.fit(X, Y, C=1), r"l2=1 / \(C"),
    (lambda: lc.fit(X, Y, lr=1), "use train"),
    (lambda: train(patience=3), "validation="),
    (lambda: train(validation=(X[:, :2], Y)), "In validation, x has 2"),
    (lambda: lc.check_grad(PARAMS, X, Y, lambda p, x, y: p.w), r"return Params\(w, b\)"),
    (lambda: lc.check_grad(PARAMS, X, Y, loss_fn=lambda p, x, y: x @ p.w), "rows' mean"),
    (lambda: train(loss_fn=lambda p, x, y: np.exp(p.w).sum()), "jax.numpy"),
    (lambda: train(loss_fn=lambda p, x, y: p.w.sum(), l2=1), r"keywords \['l2'\]"),
    (lambda: train(monitor=lambda p: float(p.b[0])), "monitor is traced"),
    (lambda: train(loss_fn="hinge"), "must be a function"),
    (lambda: train(loss_fn=lambda p, x, y, **_: p.w.sum(), sample_weight=1 + Y), "total_weight"),
    (lambda: lc.predict_interval(PARAMS, PARAMS, X), "as lc.covariance"),
    (lambda: lc.summary(PARAMS, X, Y), "must be one Fit"),
]


@pytest.mark.parametrize(("mistake", "fix"), MISTAKES)
def test_the_message_holds_the_fix(mistake, fix):
    with pytest.raises((ValueError, TypeError), match=fix):
        mistake()
