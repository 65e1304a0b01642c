"""The core set of `test_with_the_default_compiler`, on data too large to be compiled as tiny."""

import jax
import numpy as np
import optax

import jax_linclass as lc
from tests import oracle

if __name__ == "__main__":
    x, y = oracle.draw(4, n=9000, d=40)
    least = oracle.objective(oracle.newton(x, y, 1e-3), x, y, 1e-3)
    for result in (lc.fit(x, y, 1e-3, jit=True), jax.jit(lambda x: lc.fit(x, y, 1e-3))(x)):
        assert result.status == lc.Status.CONVERGED
        assert oracle.objective(result.params, x, y, 1e-3) - least <= result.gap + 1e-15

    sgd = optax.sgd(0.5)
    start = lc.init_state(lc.init_params(40, 4), sgd)
    state, metrics = lc.train_step(start, x, y, sgd)
    expected = [-0.5 * part for part in oracle.gradient(start.params, x, y)]
    oracle.assert_close(state.params, expected, 1e-6)
    state, history = lc.train(jax.random.key(0), state, x, y, optimizer=sgd, l2=1e-3)
    assert np.max(history.grad_error) < 1e-4 and history.loss[-1] < 1.02 * least
