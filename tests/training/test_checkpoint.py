import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jax_linclass as lc
from jax_linclass.inputs import sources
from jax_linclass.training import checkpoint
from tests.training.test_train import X, Y, run

ADAM = optax.adam(optax.cosine_decay_schedule(0.1, 12))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_killed_run_ends_like_an_unbroken_one(streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 3300)
    data = ([(X, Y)], None) if streamed else (X, Y)
    unbroken, history = run(*data, optimizer=ADAM, checkpoint=tmp_path / "unbroken")
    save, saves = checkpoint.save, []

    def save_and_die(*args):
        saves.append(save(*args))
        if len(saves) % 2 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save", save_and_die)
    for attempt in range(10):
        try:
            resumed, resumed_history = run(*data, optimizer=ADAM, checkpoint=tmp_path / "run")
            break
        except KeyboardInterrupt:
            assert attempt < 9
    assert len(saves) == (12 if streamed else 3)
    np.testing.assert_array_equal(resumed.params.w, unbroken.params.w)
    np.testing.assert_array_equal(resumed_history.loss, history.loss)


def test_other_files_are_neither_resumed_nor_overwritten(tmp_path):
    path = tmp_path / "run"
    run(checkpoint=path)
    for other in ({"x": X + 1}, {"l2": 0.1}, {"optimizer": optax.sgd(0.4)}):
        with pytest.raises(ValueError, match="other data, settings"):
            run(checkpoint=path, **other)
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a whole checkpoint"):
        run(checkpoint=path)
    assert path.read_text() == "notes"


@pytest.mark.parametrize(
    "optimizer",
    [optax.noisy_sgd(0.1, key=0), optax.adam(0.1, mu_dtype=jnp.bfloat16), optax.lbfgs()],
)
def test_any_optimiser_state_resumes(optimizer, tmp_path):
    run(optimizer=optimizer, epochs=2, checkpoint=tmp_path / "run")
    resumed, _ = run(optimizer=optimizer, checkpoint=tmp_path / "run")
    unbroken, _ = run(optimizer=optimizer, checkpoint=tmp_path / "other")
    np.testing.assert_array_equal(resumed.params.w, unbroken.params.w)


def test_only_the_steps_so_far_must_agree(tmp_path):
    def halved_at(step):
        return optax.sgd(optax.piecewise_constant_schedule(0.5, {step: 0.5}))

    def doubled(*args):
        return jax.tree.map(lambda g: 2 * g, lc.grad(*args))

    path, optimizer = tmp_path / "run", halved_at(20)
    run(optimizer=optimizer, epochs=2, checkpoint=path)  # 8 steps
    with pytest.raises(ValueError, match="another optimiser or schedule"):
        run(optimizer=halved_at(7), checkpoint=path)
    with pytest.raises(ValueError, match="another grad_fn"):
        run(optimizer=optimizer, grad_fn=doubled, verify=False, checkpoint=path)
    run(optimizer=halved_at(9), checkpoint=path)


def test_a_version_1_checkpoint_resumes(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures/version_1.checkpoint", tmp_path)
    data, adam, epochs = (
        (np.arange(24.0).reshape(12, 2) % 5, np.arange(12) % 3),
        optax.adam(0.1),
        [],
    )
    start = lc.init_state(lc.init_params(2, 3), adam)
    settings = {"optimizer": adam, "state": start, "batch_size": 4, "l2": 0.01}
    resumed, _ = run(*data, checkpoint=path, progress=lambda e, _: epochs.append(e), **settings)
    np.testing.assert_allclose(resumed.params.w, run(*data, **settings)[0].params.w, atol=1e-5)
    assert epochs == [2, 3]
