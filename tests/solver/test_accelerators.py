"""The settings of a GPU and a TPU, run on a CPU."""

import gc
import re
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scipy import sparse

import jax_linclass as lc
from jax_linclass import bench
from jax_linclass.inputs import sources
from jax_linclass.inputs.batch import Batch
from jax_linclass.rows import dataset, device
from jax_linclass.runtime import meshes, profile
from jax_linclass.runtime.arrays import FLOAT32
from jax_linclass.solver import footprint, task
from tests import oracle

X, Y = bench.embeddings(6000, 48, 40)
L2 = 1e-3


@pytest.fixture
def pretend(monkeypatch):
    def pretend(hardware, memory=0):
        hardware = replace(hardware, compiler_options=profile.CPU.compiler_options)
        monkeypatch.setitem(profile.BY_PLATFORM, "cpu", hardware)
        monkeypatch.setattr(profile, "_memory_bytes", lambda _: memory)

    with jax.default_device(jax.devices("cpu")[0]):
        yield pretend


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
            x, NamedSharding(Mesh(jax.devices("cpu")[:devices], "rows"), PartitionSpec("rows"))
        )
    rows = opened(x).data.rows(FLOAT32).resident
    places = [
        [s.data.unsafe_buffer_pointer() for s in a.addressable_shards] for a in (rows.source, x)
    ]
    assert places[0] == places[1] and rows.shift[0] > 25 and len(rows.blocks.x) > devices
    assert_proved(lc.fit(x, Y, L2), x)


def test_rows_that_do_not_divide_among_the_devices_keep_their_type(pretend):
    pretend(replace(profile.GPU, cache_entries=2**16))
    mesh, x, y = Mesh(jax.devices("cpu"), "rows"), np.float16(X[:-3] + 30), Y[:-3] % 2
    assert opened(x, y, mesh=mesh).data.rows(FLOAT32).resident.source.nbytes == 2 * X.size
    weights = np.random.default_rng(0).random((2, len(y)))
    found, expected = (
        lc.fit_many(x, y, weights, L2, **how) for how in ({"mesh": mesh}, {"jit": False})
    )
    oracle.assert_close(found.objective, expected.objective, 1e-6)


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
    found = lc.influence(result, x, y, mesh=Mesh(jax.devices("cpu"), "rows"))
    oracle.assert_close(found, lc.influence(result, x, y))
    assert staged == [FLOAT32]


@pytest.mark.parametrize(
    ("dtype", "shift", "l2"),
    [
        ("float32", 100, L2),
        ("float16", 0, L2),
        ("float32", 0, 0),
        ("float16", 100, 0),
        ("float64", 100, L2),
    ],
)
def test_every_pass_of_a_fit_takes_at_most_two_and_a_half_times_the_data(
    dtype, shift, l2, pretend, monkeypatch
):
    pretend(replace(profile.GPU, cache_entries=2**19))
    x, y = oracle.draw(2, n=40_000, d=100)
    x, reduce, peaks = (x + shift).astype(dtype), device.DeviceRows.reduce, {}

    def live_bytes():
        shards = (shard.data for a in jax.live_arrays("cpu") for shard in a.addressable_shards)
        return sum({a.unsafe_buffer_pointer(): a.nbytes for a in shards}.values())

    def watched(rows, fn, *args, op="sum", copies=False):
        if (kind := (fn, rows.resident.unit.dtype)) not in peaks:
            scratch = rows.program(fn, *args, copies=copies).memory_analysis().temp_size_in_bytes
            peaks[kind] = live_bytes() - before + scratch
        return reduce(rows, fn, *args, op=op, copies=copies)

    monkeypatch.setattr(device.DeviceRows, "reduce", watched)
    gc.collect()
    before = live_bytes()
    result = lc.fit(x, y, l2, jit=True)
    assert result.objective == pytest.approx(lc.fit(x, y, l2, jit=False).objective, rel=1e-6)
    assert x.nbytes < max(peaks.values()) < 2.5 * x.nbytes


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_data_that_outgrows_the_device_is_never_sent_whole(form, pretend, monkeypatch):
    pretend(replace(profile.GPU, compile_s=0, launch_s=0), memory=X.nbytes)
    monkeypatch.setattr(task, "GPU", replace(profile.GPU, compile_s=0))
    monkeypatch.setattr(sources, "CHUNK_BYTES", 2**18)
    x, y, put, sent = form(X), Y % 2, jax.device_put, [0]

    def counted(tree, *more, **options):
        sent.append(sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree)))
        return put(tree, *more, **options)

    assert not task.open_task(Batch(x[:500], y[:500]), None, task.Options()).data.on_numpy
    assert task.open_task(Batch(x, y), None, task.Options()).data.on_numpy
    assert opened(x, y).data.streamed
    monkeypatch.setattr(jax, "device_put", counted)
    least = lc.fit(x, y, L2)
    assert lc.fit(x, y, L2, jit=True).objective == pytest.approx(least.objective, rel=1e-6)
    assert not lc.fit_many(x, y, np.ones((2, len(y))), L2, jit=True).status.any()
    assert lc.loss(least.params, x, y, L2) == pytest.approx(least.objective, rel=1e-5)
    start = lc.init_state(least.params, sgd := optax.sgd(1e-3))
    _, history = lc.train(jax.random.key(0), start, x, y, optimizer=sgd, epochs=1, l2=L2)
    assert history.loss[0] == pytest.approx(least.objective, rel=1e-3)
    assert 0 < max(sent) < X.nbytes / 2


@pytest.mark.parametrize(
    ("n", "n_classes", "cores", "goes"),
    [
        (50_000, 100, 2, True),
        (50_000, 100, 16, True),
        (50_000, 100, 128, False),
        (5000, 10, 2, False),
    ],
)
def test_host_data_goes_to_a_gpu_if_that_is_sooner(n, n_classes, cores, goes, pretend, monkeypatch):
    pretend(profile.GPU)
    monkeypatch.setattr(task, "n_threads", lambda: cores)
    batch = Batch(np.broadcast_to(np.float32(0), (n, 768)), np.arange(n) % n_classes)
    assert task.open_task(batch, None, task.Options()).data.on_numpy != goes


def test_the_default_device_is_obeyed_on_every_thread(pretend, monkeypatch):
    pretend(profile.GPU)
    chosen, other = jax.devices("cpu")[2:]
    with jax.default_device(chosen):
        assert opened().data.rows(FLOAT32).resident.source.devices() == {chosen}
        stream = opened(lambda: [(X, Y)], None).data.rows(FLOAT32)
        first = next(sources.read_ahead(map(stream.stage, stream.chunks())))
        assert first.resident.blocks.x.devices() == {chosen}
        moved = opened(jax.device_put(X, other), np.eye(50)[Y]).data.rows(FLOAT32)
        assert moved.resident.blocks.y.devices() == {other}
    with jax.default_device("cpu"):
        assert profile.device_for() == jax.devices("cpu")[0]


def test_an_unknown_platform_is_not_asked_for_float64():
    apple = SimpleNamespace(platform="METAL", memory_stats=lambda: None)
    assert not profile.profile_of(apple).has_float64


def test_sparse_products_on_a_gpu_add_to_no_place_twice(pretend):
    pretend(profile.GPU)
    x, y = oracle.draw(3, n=61, d=23)
    x *= np.random.default_rng(0).random(x.shape) < np.linspace(0, 1, 61)[:, None]
    start = lc.init_state(lc.init_params(23, 3), sgd := optax.sgd(0.1))

    def trained(x):
        options = {"optimizer": sgd, "batch_size": 61, "epochs": 3, "verify": False}
        return lc.train(jax.random.key(0), start, x, y, **options)[0].params

    oracle.assert_close(trained(sparse.csr_array(x)), trained(x), 1e-5)
    oracle.assert_close(
        lc.fit(sparse.csr_array(x), y, 0.1, jit=True).params, oracle.newton(x, y, 0.1)
    )
    text = jax.jit(lambda p: lc.grad(p, sparse.csr_array(x), y)).lower(start.params).as_text()
    assert re.findall(r"unique_indices = (\w+)", text) == ["true", "true"]
