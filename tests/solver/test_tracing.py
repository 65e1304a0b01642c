import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_linclass as lc
from tests import oracle


def test_each_lane_of_a_vmap_has_its_own_status():
    x, y = oracle.draw()
    labels = np.stack([y, x[:, 0] > 0, 0 * y, y + 1])
    fits = jax.jit(jax.vmap(lambda y: lc.fit(x, y, n_classes=2)))(labels)
    names = [lc.Status(int(status)).name for status in fits.status]
    assert names == ["CONVERGED", "SEPARATED", "ONE_CLASS", "INVALID_INPUT"]
    oracle.assert_close([part[0] for part in fits.params], oracle.newton(x, y), 1e-3)
    assert np.isnan(fits.params.w[1:]).all()


def test_traced_labels_need_n_classes():
    with pytest.raises(ValueError, match="n_classes"):
        jax.jit(lc.fit)(*oracle.draw())


@pytest.mark.parametrize(("n_classes", "l1"), [(3, 0.0), (2, 0.03)])
def test_derivatives_match_finite_differences(n_classes, l1):
    rng = np.random.default_rng(0)
    x, y = oracle.draw(n_classes, n=60)
    soft = 0.9 * oracle.shares(y, n_classes) + 0.1 / n_classes
    held = oracle.draw(n_classes, seed=1)

    def held_out_loss(x, soft, log_l2, l1_factor, weight):
        result = lc.fit(x, soft, jnp.exp(log_l2), l1 and l1 * l1_factor, weight)
        return lc.loss(result.params, *held) + result.objective

    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(held_out_loss, argnums=range(5)))
        for l2 in (1e-6, 0.1):
            point = [
                x * [1, 1, 5, 1] + [0, 20 * (l2 > 1e-3), 0, 0],
                soft,
                np.log(l2),
                1.0,
                0.5 + rng.random(60),
            ]
            for i, slope in enumerate(gradient(*point)):
                step = rng.normal(size=np.shape(slope)) * (1e-3 if i == 2 else 1e-5)
                step = step - step.mean(axis=1, keepdims=True) if i == 1 else step
                up, down = (
                    held_out_loss(*point[:i], point[i] + s * step, *point[i + 1 :]) for s in (1, -1)
                )
                np.testing.assert_allclose(2 * np.sum(slope * step), up - down, 1e-4, 1e-15)


def test_derivative_memory_does_not_depend_on_the_iterations():
    x, y = oracle.draw()

    def kept(max_iter):
        def pullback(l2):
            return jax.vjp(lambda l2: lc.fit(x, y, l2, max_iter=max_iter).params.w, l2)[1]

        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(pullback, 0.1)))

    assert kept(10) == kept(10_000) < 20 * x.size
