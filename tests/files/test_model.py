import contextlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from jax_linclass import files
from tests import oracle
from tests.files.tables import text

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_1 = FIXTURES / "version_1.safetensors"


@pytest.mark.parametrize("version", [1, 2])
def test_every_version_opens_whole(version, clean, write, tmp_path):
    """The fixtures were trained on the same table."""
    model, path = files.load_model(FIXTURES / f"version_{version}.safetensors"), write(text())
    assert (model.terms, model.classes) == (clean.model.terms, clean.model.classes)
    oracle.assert_close(files.predict(model, path)[1], files.predict(clean.model, path)[1], 1e-6)
    oracle.assert_close(model.errors, clean.model.errors, 1e-5)
    found, expected = (files.inspect(m, {"town": "Genève"}) for m in (model, clean.model))
    oracle.assert_close(found.values, expected.values, 1e-5)
    files.save_model(model, tmp_path / "again")
    oracle.assert_close(
        *(files.inspect(m)[2:] for m in (model, files.load_model(tmp_path / "again")))
    )


@pytest.mark.parametrize("name", ["codes", "libsvm"])
def test_version_1_predicts_as_it_did(name, write):
    """The expected probabilities are those that release 0.1.0 gave."""
    case = json.loads((FIXTURES / "version_1.json").read_text())[name]
    model = files.load_model(FIXTURES / f"version_1_{name}.safetensors")
    oracle.assert_close(files.predict(model, write(case["rows"], "new"))[1], np.array(case["p"]))


@pytest.mark.parametrize("version", [1, 2])
def test_any_damage_gets_one_message(version, write):
    """Version 1 has no checksum, so there a changed digit may pass, but must then still work."""
    whole, table = (FIXTURES / f"version_{version}.safetensors").read_bytes(), write(text())
    rng = np.random.default_rng(0)
    for place in rng.choice(len(whole), 300, replace=False):
        content = bytearray(whole)
        content[place] ^= 1 << rng.integers(8)
        try:
            model = files.load_model(write(bytes(content), "other.bin"))
        except ValueError as error:
            assert "other.bin" in str(error) and "\n" not in str(error)
        else:
            assert version == 1
            with np.errstate(all="ignore"), contextlib.suppress(ValueError):
                files.inspect(model), files.predict(model, table)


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
        (VERSION_1.read_bytes().replace(b'version":"1"', b'version":"9"'), "newer"),
        (VERSION_1.read_bytes().replace(b'"Number"', b'"system"'), "damaged"),
    ],
    ids=range(5),
)
def test_other_files_are_named(content, message, write):
    with pytest.raises(ValueError, match=f"other.bin.*{message}"):
        files.load_model(write(content, "other.bin"))
