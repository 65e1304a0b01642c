import jax.numpy as jnp

from jax_linclass.runtime import compiling
from jax_linclass.runtime.profile import GPU
from tests import oracle


def test_programs_are_kept_up_to_a_bound(monkeypatch):
    monkeypatch.setattr(compiling, "_programs", [])
    monkeypatch.setattr(compiling, "MOST_PROGRAMS", 2)
    arrays = [jnp.ones(n) for n in (1, 2, 3)]

    def compiles(x):
        with oracle.compilations() as seen:
            assert compiling.compiled(jnp.sum, GPU, False)(x).item() == len(x)
        return bool(seen)

    assert [compiles(arrays[i]) for i in (0, 1, 0, 2, 0)] == [True, True, False, True, True]
