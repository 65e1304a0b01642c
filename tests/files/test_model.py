import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from jax_linclass import files
from tests import oracle
from tests.files.tables import text

VERSION_1 = Path(__file__).parents[1] / "fixtures/version_1.safetensors"


def test_version_1_opens_whole(clean, write):
    """The fixture was trained on the same table."""
    model, path = files.load_model(VERSION_1), write(text())
    assert (model.terms, model.classes) == (clean.model.terms, clean.model.classes)
    oracle.assert_close(files.predict(model, path)[1], files.predict(clean.model, path)[1], 1e-6)
    oracle.assert_close(files.inspect(model)[2:], files.inspect(clean.model)[2:], 1e-5)


def test_saving_is_repeatable_and_a_failure_keeps_the_old_file(clean, tmp_path, monkeypatch):
    path = tmp_path / "model"
    files.save_model(clean.model, path)
    saved = path.read_bytes()
    files.save_model(files.load_model(path), path)
    assert path.read_bytes() == saved

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.save_model(files.load_model(VERSION_1), path)
    assert path.read_bytes() == saved and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VERSION_1.read_bytes()[:-9], "cut short"),
        (b"a,b\n1,2\n", "not a model"),
        (save({"w": np.ones(1)}), "not a jax-linclass model"),
        (VERSION_1.read_bytes().replace(b'version":"1"', b'version":"2"'), "newer"),
        (VERSION_1.read_bytes().replace(b'"Number"', b'"system"'), "damaged"),
    ],
    ids=range(5),
)
def test_other_files_are_named(content, message, write):
    with pytest.raises(ValueError, match=f"other.bin.*{message}"):
        files.load_model(write(content, "other.bin"))
