"""The settings of a GPU and a TPU, run on a CPU."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jax_linclass as lc
from jax_linclass import bench
from jax_linclass.inputs.batch import Batch
from jax_linclass.rows import dataset
from jax_linclass.runtime import meshes, profile
from jax_linclass.runtime.arrays import FLOAT32
from jax_linclass.solver import footprint, task
from tests import oracle

X, Y = bench.embeddings(6000, 48, 40)
L2 = 1e-3


@pytest.fixture
def pretend(monkeypatch):
    def pretend(hardware):
        hardware = replace(hardware, compiler_options=profile.CPU.compiler_options)
        for module in ("rows.dataset", "functions.operands"):
            monkeypatch.setattr(f"jax_linclass.{module}.device_profile", lambda *_: hardware)

    return pretend


def opened(x=X, y=Y, **options):
    return task.open_task(Batch(x, y), None, task.Options(jit=True, **options))


def assert_proved(result, x=X):
    x = np.asarray(x, float)
    least = lc.fit(x, Y, L2, tol=1e-10, jit=False).objective
    assert oracle.objective(result.params, x, Y, L2) - least <= result.gap <= 1e-7 * least


@pytest.mark.parametrize("name", ["shared basis", "blocks"])
def test_tensor_cores_take_all_but_the_last_passes(name, pretend, monkeypatch):
    bind, passes = jax.lax.dot_general_p.bind, []

    def as_tensor_cores_do(a, b, **params):
        rough = params["precision"] == (jax.lax.Precision.HIGH,) * 2
        if a.shape == (40, len(X)) and b.shape == X.shape:
            jax.debug.callback(lambda: passes.append(rough))
        return bind(*(jax.lax.reduce_precision(v, 8, 10) if rough else v for v in (a, b)), **params)

    pretend(profile.GPU)
    oracle.offer_only(monkeypatch, name)
    plain = lc.fit(X, Y, L2, jit=False)
    monkeypatch.setattr(jax.lax.dot_general_p, "bind", as_tensor_cores_do)
    jax.clear_caches()
    assert_proved(result := lc.fit(X, Y, L2, jit=True))
    jax.clear_caches()
    assert result.n_iter <= plain.n_iter + 4 and result.params.w.dtype == np.float32
    assert passes[0] and not passes[-1] and sum(passes) > 0.6 * result.n_iter


@pytest.mark.parametrize("devices", [1, 4])
def test_half_precision_on_a_device_stays_there_as_it_is(devices, pretend):
    pretend(replace(profile.GPU, cache_entries=2**14))
    x = jnp.asarray(X + 30 * (np.arange(48) == 0), jnp.bfloat16 if devices > 1 else jnp.float16)
    if devices > 1:
        x = jax.device_put(
            x, NamedSharding(Mesh(jax.devices()[:devices], "rows"), PartitionSpec("rows"))
        )
    rows = opened(x).data.rows(FLOAT32).resident
    places = [
        [s.data.unsafe_buffer_pointer() for s in a.addressable_shards] for a in (rows.source, x)
    ]
    assert places[0] == places[1] and rows.shift[0] > 25 and len(rows.blocks.x) > devices
    assert_proved(lc.fit(x, Y, L2), x)


def test_a_probe_of_imagenets_size_takes_at_most_two_and_a_half_times_its_data(
    pretend, monkeypatch
):
    pretend(profile.GPU)
    x = np.broadcast_to(np.float32(0), (1_280_000, 768))
    monkeypatch.setattr(meshes, "share_out", lambda tree, _: jax.eval_shape(lambda a: a, tree))
    opening = opened(x, np.arange(len(x)) % 1000)
    assert x.nbytes < footprint.solver_bytes(opening) < 2.5 * x.nbytes


def test_nothing_asks_a_tpu_for_float64(pretend, monkeypatch):
    pretend(profile.TPU)
    (x, y), enable, staged = oracle.draw(), jax.enable_x64, []
    stage = dataset.staging.stage
    monkeypatch.setattr(jax, "enable_x64", lambda on: pytest.fail("float64") if on else enable(on))
    monkeypatch.setattr(dataset.staging, "stage", lambda *a: staged.append(a[2]) or stage(*a))
    result = lc.fit(x, y, 0.01, jit=True)
    oracle.assert_close(result.params, oracle.newton(x, y, 0.01))
    assert lc.loss(result.params, x, y, 0.01) == pytest.approx(result.objective, rel=1e-6)
    found = lc.influence(result, x, y, mesh=Mesh(jax.devices(), "rows"))
    oracle.assert_close(found, lc.influence(result, x, y))
    assert staged == [FLOAT32]
