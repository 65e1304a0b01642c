import numpy as np
import optax
import pytest

from jax_linclass.data import streams
from jax_linclass.training import checkpoint
from tests.training.test_train import X, Y, run

ADAM = optax.adam(optax.cosine_decay_schedule(0.1, 12))


@pytest.mark.parametrize("streamed", [False, True])
def test_a_killed_run_ends_like_an_unbroken_one(streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 3300)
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
