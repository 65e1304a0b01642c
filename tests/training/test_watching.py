import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

import jax_linclass as lc
from tests import oracle

KEY, SGD = jax.random.key(0), optax.sgd(1.0)
ROWS, LABELS = oracle.draw(3, n=300, d=12)
(X, Y), HELD = (ROWS[:40], LABELS[:40]), (ROWS[40:], LABELS[40:])


def keep(params):
    return params


def run(data=(X, Y), key=KEY, optimizer=SGD, **options):
    state = lc.init_state(lc.init_params(12, 3), optimizer)
    options = {"epochs": 60, "batch_size": 40, "monitor": keep, "validation": HELD} | options
    return lc.train(key, state, *data, optimizer=optimizer, **options)


def textbook(rate=1.0, patience=3):
    """The parameters and held-out loss of each epoch until it should stop."""
    params, trail, held = (np.zeros((12, 3)), np.zeros(3)), [], []
    while len(held) - 1 - np.argmin(held or [0]) < patience and len(held) < 60:
        params = [p - rate * g for p, g in zip(params, oracle.gradient(params, X, Y))]
        trail.append(params[0]), held.append(oracle.objective(params, *HELD))
    return np.array(trail), np.array(held)


@pytest.mark.parametrize("how", ["scan", "mesh", "stream", "progress"])
def test_it_stops_early_and_returns_the_best_state(how):
    options = {
        "mesh": {"mesh": Mesh(np.array(jax.devices()), ("rows",))},
        "stream": {"data": ([(X, Y)],)},
        "progress": {"progress": lambda *_: None},
    }
    (state, history), (trail, held) = run(patience=3, **options.get(how, {})), textbook()
    assert len(history.loss) == len(held) < 60 and state.step == held.argmin() + 1
    found = history.monitored.w, history.validation_loss, state.params.w
    oracle.assert_close(found, (trail, held, trail[held.argmin()]), 1e-4)


def test_each_lane_of_a_vmap_stops_by_itself():
    rates, keys = jnp.array([1.0, 0.3]), jax.random.split(KEY)
    states, history = jax.vmap(lambda r, k: run(key=k, optimizer=optax.sgd(r), patience=3))(
        rates, keys
    )
    for lane, rate in enumerate(rates.tolist()):
        trail, held = textbook(rate)
        oracle.assert_close(states.params.w[lane], trail[held.argmin()], 1e-4)
        assert np.isfinite(history.loss[lane]).sum() == len(held) and not history.diverged.any()


def test_a_checkpoint_keeps_what_was_watched(tmp_path):
    options, (trail, held) = {"patience": 3, "checkpoint": tmp_path / "run"}, textbook()
    run(epochs=len(held) - 1, **options)
    for _ in range(2):  # the second time, it has stopped already
        state, history = run(**options)
        oracle.assert_close(
            (history.monitored.w, state.params.w), (trail, trail[held.argmin()]), 1e-4
        )
    for change in (
        {"monitor": lambda p: p._replace(w=-p.w)},
        {"monitor": None},
        {"validation": (X, Y)},
    ):
        with pytest.raises(ValueError, match="checkpoint of a run with"):
            run(**options | change)


def test_the_bias_can_be_held_at_zero():
    adam = optax.adam(optax.cosine_decay_schedule(0.1, 300))
    state, history = run(optimizer=adam, epochs=300, l2=0.1, bias=False, monitor=None)
    oracle.assert_close(state.params, lc.fit(X, Y, 0.1, bias=False).params, 1e-3)
    assert not state.params.b.any() and history.grad_error.max() < 1e-4


def test_a_loss_of_your_own():
    def twice(params, x, y):
        return 2 * lc.loss(params, x, y)

    _, history = run(optimizer=optax.sgd(0.5), loss_fn=twice, patience=3)
    oracle.assert_close(history.validation_loss, 2 * textbook()[1], 1e-4)
    assert np.isnan(history.grad_error).all()
    with pytest.raises(lc.TrainingError, match="does not match"):
        run(loss_fn=twice, grad_fn=lambda *args: lc.grad(*args), epochs=1)


def test_patience_hides_no_divergence_and_validation_gets_the_losss_keywords():
    with pytest.raises(lc.TrainingError, match="on the validation rows"):
        run((100 * X, Y), validation=(100 * HELD[0], HELD[1]), patience=3)

    def own(params, x, y, l2, sample_weight, total_weight):
        return lc.loss(params, x, y, l2, sample_weight, total_weight=total_weight)

    state, history = run(loss_fn=own, l2=0.1, sample_weight=1.0 + Y, epochs=2)
    assert history.validation_loss[-1] == pytest.approx(oracle.objective(state.params, *HELD), 1e-5)
