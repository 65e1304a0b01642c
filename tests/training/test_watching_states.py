import jax
import numpy as np
import optax
import pytest

import jax_linclass as lc
from tests import oracle

X, Y = oracle.draw(3)
KEY = jax.random.key(0)


def run(optimizer, **options):
    state = lc.init_state(lc.init_params(4, 3), optimizer)
    return lc.train(KEY, state, X, Y, optimizer=optimizer, epochs=6, batch_size=50, **options)


@pytest.mark.parametrize("stepwise", [{}, {"progress": lambda *_: None}])
def test_a_run_may_diverge_and_the_error_has_its_state(stepwise):
    steep = optax.sgd(500.0)
    with pytest.raises(lc.TrainingError, match="may_diverge") as caught:
        run(steep, **stepwise)
    state, history = run(steep, may_diverge=True, **stepwise)
    assert history.diverged[-1] and len(history.loss) == 6
    oracle.assert_close(caught.value.state, state)


def test_a_wrong_gradient_is_caught_even_if_the_run_may_diverge():
    with pytest.raises(lc.TrainingError, match="does not match"):
        run(optax.sgd(0.1), may_diverge=True, grad_fn=lambda params, x, y: params)


def test_schedule_free_iterates_are_watched_and_validated(tmp_path):
    def averaged(s):
        return optax.contrib.schedule_free_eval_params(s.opt_state, s.params)

    optimizer = optax.contrib.schedule_free_sgd(1.0)
    state, history = run(optimizer, monitor=averaged)
    oracle.assert_close(history.monitored.w[-1], averaged(state).w, 1e-6)
    watched = {"eval_params": averaged, "validation": (X, Y), "checkpoint": tmp_path / "run"}
    _, validated = run(optimizer, monitor=lambda state: state, **watched)
    oracle.assert_close(validated.validation_loss, lc.loss(history.monitored, X, Y), 1e-5)
    assert validated.monitored.step.tolist() == np.arange(4, 25, 4).tolist()


def test_a_monitors_own_mistake_is_the_one_reported():
    with pytest.raises(AttributeError, match="wrong"):
        run(optax.sgd(0.1), monitor=lambda s: s.params.wrong)
