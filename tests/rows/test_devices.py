import os
import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scipy import sparse

import jax_linclass as lc
from jax_linclass.inputs.batch import Batch
from jax_linclass.solver import hessian, objective
from jax_linclass.solver.task import Options, open_task
from jax_linclass.training import sharded
from jax_linclass.training.epochs import run_epochs
from jax_linclass.training.step import Method
from tests import oracle

X, Y = oracle.draw(3, n=203)
SGD, KEY = optax.sgd(0.3), jax.random.key(0)


@pytest.fixture(autouse=True)
def _on_the_cpu():
    """Only the CPU is sure to have four devices, and arrays on two platforms do not mix."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def mesh():
    return Mesh(np.array(jax.devices("cpu")), ("data",))


def train(x=X, y=Y, **options):
    state = lc.init_state(lc.init_params(4, 3), SGD)
    return lc.train(KEY, state, x, y, optimizer=SGD, epochs=2, batch_size=100, l2=0.1, **options)


def test_fit_on_a_mesh(mesh):
    assert mesh.size == 4
    expected = oracle.newton(X, Y, 0.01)
    for x in (X, sparse.csr_array(X)):
        oracle.assert_close(lc.fit(x, Y, 0.01, mesh=mesh).params, expected)
    spread = jax.device_put(X[:200], NamedSharding(mesh, PartitionSpec("data")))
    oracle.assert_close(
        lc.fit(spread, Y[:200], 0.01).params, oracle.newton(X[:200], Y[:200], 0.01), 1e-5
    )


def test_many_fits_on_a_mesh(mesh):
    weights = np.random.default_rng(0).random((2, 203))
    fits = lc.fit_many(X, Y, weights, 0.01, mesh=mesh)
    oracle.assert_close(fits.params.w[1], oracle.newton(X, Y, 0.01, weights[1])[0], 1e-4)
    scores = [
        lc.cross_validate(KEY, X, Y, [1, 0.01], folds=2, mesh=m).log_loss for m in (mesh, None)
    ]
    oracle.assert_close(*scores)


def test_train_on_a_mesh_takes_the_same_steps(mesh):
    state, history = train()
    for x in (X, sparse.csr_array(X)):
        found, found_history = train(x, mesh=mesh)
        oracle.assert_close((found, found_history.loss), (state, history.loss), 1e-5)


def test_only_parameter_sized_values_cross_devices(mesh):
    x, y = (np.float32(part) for part in oracle.draw(3, n=50_000))
    task = open_task(Batch(x, y), 3, Options(mesh=mesh))
    rows, mesh, theta = task.data.rows(x.dtype), task.data.mesh, np.zeros((3, 5), x.dtype)
    at = objective.softened_at(theta)
    shards = sharded.share_rows(Batch(x, y), x.dtype, mesh, 10_000)
    state, method = (
        lc.init_state(lc.init_params(4, 3), SGD),
        Method(SGD, True, lc.grad, "highest", None),
    )
    programs = [
        rows.program(objective.block_loss, theta),
        rows.program(hessian.block_hessian, at, hessian.EVERYTHING, None, copies=True),
        run_epochs.lower(KEY, state, shards, None, {}, method, len(y), 1, 10_000, mesh).compile(),
    ]
    for program in programs:
        crossing = re.findall(
            r"= (.*?) (all-[a-z-]+|collective-[a-z-]+|reduce-scatter)\(",
            program.as_text(),
        )
        shapes = [shape for types, _ in crossing for shape in re.findall(r"\[([\d,]+)\]", types)]
        assert {name for _, name in crossing} == {"all-reduce"}
        assert max(np.prod([*map(int, shape.split(","))]) for shape in shapes) <= 15**2


@pytest.mark.parametrize("is_sparse", [False, True])
def test_lowering_for_accelerators_has_no_host_callback_and_states_its_precision(is_sparse):
    from jax.experimental.sparse import BCOO

    x = BCOO.fromdense(X) if is_sparse else np.float32(X)
    state = lc.init_state(lc.init_params(4, 3), SGD)

    def lowered(fn):
        leaves, structure = jax.tree.flatten((x, Y))
        flat = jax.jit(lambda *leaves: jax.tree.leaves(fn(*structure.unflatten(leaves))))
        return jax.export.export(flat, platforms=["cuda", "tpu"])(*leaves).mlir_module()

    step = partial(lc.train_step, state, optimizer=SGD)
    for text in map(lowered, [step, partial(lc.fit, l2=0.1, n_classes=3)]):
        assert not re.search(
            r"custom_call @\w*callback|stablehlo\.(infeed|outfeed|send|recv)", text
        )
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert all("HIGHEST" in product for product in products)
        assert products or is_sparse  # a sparse step gathers, and multiplies no matrices
    if not is_sparse:
        assert "HIGHEST" not in lowered(partial(step, verify=False, precision="bfloat16"))


def test_two_processes_with_their_own_rows(tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    env |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    command = [sys.executable, "-m", "tests.rows.one_process", str(port), tmp_path]
    root = Path(__file__).parents[2]
    processes = [subprocess.Popen([*command, str(i)], env=env, cwd=root) for i in range(2)]
    try:
        assert [process.wait(timeout=150) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for i in range(2):
        found = list(np.load(tmp_path / f"{i}.npz").values())
        oracle.assert_close(found, [oracle.newton(X, Y, 0.01), train()[0].params], 1e-5)


def test_explicit_meshes():
    mesh = jax.make_mesh((2, 2), ("data", "model"), devices=jax.devices("cpu"))
    plain = np.float32(X[:200]), Y[:200]
    spread = jax.device_put(plain, NamedSharding(mesh, PartitionSpec("data")))

    def work(x, y):
        state, _ = lc.train_step(train(x, y)[0], x, y, SGD)
        return lc.grad(state.params, x, y).w + state.params.w, lc.predict_proba(state.params, x)

    def optimum(x, y, **options):
        return lc.fit(x, y, 0.01, n_classes=3, **options).objective

    expected = work(*plain), optimum(*plain)
    oracle.assert_close((work(*spread), optimum(*spread)), expected, 1e-5)
    with jax.set_mesh(mesh):
        oracle.assert_close((jax.jit(work)(*spread), optimum(*plain, mesh=mesh)), expected, 1e-5)


def test_no_factorisation_is_batched_on_a_cpu():
    """Batched LAPACK calls deadlock when threads or devices make them at once."""
    sweep = jax.vmap(lambda l2, l1: lc.fit(X, Y, l2, l1).objective)
    text = jax.jit(sweep).lower(np.ones(7), np.ones(7)).as_text()
    operands = re.findall(r"custom_call @lapack_.* : \((.*)\) ->", text)
    assert operands and not any("tensor<7x" in types for types in operands)
