import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from jax_linclass.bench import suite, timing
from jax_linclass.cli import cache
from jax_linclass.cli.main import main
from tests.files.tables import edited, text


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, which already holds most of what it compiles."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("t.csv").write_text(text(), encoding="utf-8")

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["jax-linclass", *line.split()])
        with pytest.raises(SystemExit) as caught:
            main()
        assert caught.value.code == status
        return capsys.readouterr()

    return run


def test_from_a_file_to_predictions_and_plots(command):
    report = json.loads(command("train t.csv --target kind --out m --json --plots p").out)
    assert report["held_out"]["accuracy"] > report["baseline"]["accuracy"]
    lines = command("predict m t.csv").out.splitlines()
    assert lines[0] == "prediction,p_cat,p_dog,p_hen" and len(lines) == 151
    hits = [a.split(",")[0] == b.split(",")[-1] for a, b in zip(lines, text().splitlines())]
    assert json.loads(command("evaluate m t.csv --json").out)["accuracy"] == sum(hits) / 150
    assert "recall" in command("evaluate m t.csv").out
    assert "town=Zürich" in command("inspect m --plots p --image 2 3").out
    assert json.loads(command("inspect m --json").out)["terms"][:2] == ["bias", "size"]
    assert len(list(Path("p").glob("*.png"))) == 5


def test_names_stay_text_in_the_terminal(command):
    table = edited("kind", lambda name: f"[/bold]{name}\x1b]0;x\x07")
    Path("t.csv").write_text(text(table), encoding="utf-8")
    for line in (
        "train t.csv --target kind --out m",
        "evaluate m t.csv",
        "inspect m",
        "predict m t.csv",
    ):
        out = command(line).out
        assert "[/bold]cat" in out and "\x1b" not in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train t.csv --target kind --out ./t.csv", "overwrite an input"),
        ("train t.csv --out m", "--target"),
        ("train absent.csv --target kind --out m", "absent.csv: No such file"),
        ("train t.csv --target kind --out no/m", "folder does not exist"),
        ("train t.csv --target kind --out m --sgd --l1 0.1", "exact zeros"),
        ("predict t.csv t.csv", "not a model file"),
        ("bench --compare t.csv t.csv", "not a whole run"),
    ],
)
def test_errors_are_one_line(line, message, command):
    (error,) = command(line, status=1).err.splitlines()
    assert message in error and Path("t.csv").read_text(encoding="utf-8") == text()


def test_bench_reports_errors_and_compares_runs(command, monkeypatch):
    monkeypatch.setattr(suite, "QUICK_SHAPES", [(200, 4, 3)])
    monkeypatch.setattr(suite, "bandwidth", lambda *_: timing.bandwidth(2**20, 0))
    monkeypatch.setattr(suite, "matmul_rate", lambda name, *_: timing.matmul_rate(name, 64, 0))
    Path("a.json").write_text(command("bench --quick --json --plot roof.png").out)
    run = json.loads(Path("a.json").read_text())
    errors = {r["precision"]: r["error"] for r in run["results"] if r["task"] == "grad by hand"}
    assert errors["float32"] < 1e-5 < errors["bfloat16"] < 0.1
    assert run["versions"]["jax"] == jax.__version__ and Path("roof.png").exists()
    for result in run["results"]:
        result["median_s"] /= 2
    Path("b.json").write_text(json.dumps(run))
    lines = json.loads(command("bench --compare a.json b.json --json").out)
    assert [line["speed_up"] for line in lines] == [2] * len(run["results"])


def test_demo_as_a_process_outside_the_checkout(tmp_path):
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "jax_linclass", "demo", "--json"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path, env=env))
    assert report["sgd"]["accuracy"] > 0.94 and report["fit"]["accuracy"] > 0.94
    assert report["grad_error"] < 1e-4 and 0 < report["gap"] < 1e-3
    folder = tmp_path / "jax-linclass"
    assert folder.stat().st_mode & 0o777 == 0o700 and any(folder.iterdir())


def test_a_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    updates = []
    monkeypatch.setattr(jax.config, "update", lambda *args: updates.append(args))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache.use_compilation_cache()
    assert ("jax_compilation_cache_max_size", cache.MOST_BYTES) in updates
    updates.clear()
    (tmp_path / "jax-linclass").chmod(0o777)
    cache.use_compilation_cache()
    assert not updates
