import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import pandas as pd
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
    monkeypatch.setattr("warnings.showwarning", warnings.showwarning)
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
    assert len(list(Path("p").glob("*.png"))) == 6


def test_names_stay_text_in_the_terminal(command, monkeypatch):
    monkeypatch.setattr(sys.stdout.buffer, "isatty", lambda: True)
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
        ("train t.csv --target kind --out m --checkpoint ./m", "Two outputs"),
        ("train t.csv --target kind --out p/path.png --plots p", "Two outputs"),
        ("train t.csv --target kind --out m --threshold 0.3", "two classes"),
        ("train t.csv --target kind --out m --rate 1e9", "Lower --rate"),
        ("predict t.csv t.csv", "not a model file"),
        ("bench --compare t.csv t.csv", "not a whole run"),
    ],
)
def test_errors_are_one_line(line, message, command):
    (error,) = command(line, status=1).err.splitlines()
    assert message in error and Path("t.csv").read_text(encoding="utf-8") == text()


def test_advice_and_reports_use_the_commands_own_words(command):
    assert "--pool" in command("train t.csv --target kind --out m --l2 0 --use note", 1).err
    Path("t.csv").write_text(text().replace(",hen", ",dog"), encoding="utf-8")
    out = command("train t.csv --target kind --out m --class-weight balanced --threshold 0.01").out
    assert "AUC" in out and "recall" in out
    counts = [
        command(f"predict m t.csv {more}").out.count("\ndog") for more in ("", "--threshold 0.9")
    ]
    assert counts[0] > 130 > counts[1]
    out = command("inspect m --reference town=Zürich --top 1").out
    assert "against town=Zürich" in out and "odds ratio" in out and "4 terms of less" in out


def test_bench_reports_errors_and_compares_runs(command, monkeypatch):
    monkeypatch.setattr(suite, "QUICK_SHAPES", [suite.Shape(200, 4, 3)])
    monkeypatch.setattr(suite, "TRACED", {})
    monkeypatch.setattr(suite, "bandwidth", lambda *_: timing.bandwidth(2**20, 0))
    monkeypatch.setattr(suite, "matmul_rate", lambda name, *_: timing.matmul_rate(name, 64, 0))
    Path("a.json").write_text(command("bench --quick --json --plot roof.png").out)
    run = json.loads(Path("a.json").read_text())
    errors = {r["precision"]: r["error"] for r in run["results"] if r["task"] == "grad by hand"}
    counts = []
    suite.run(True, lambda *count: counts.append(count), tasks=["fit"], precisions=["float32"])
    assert counts == [(1, 2), (2, 2)]
    assert errors["float32"] < 1e-5 < errors["bfloat16"] < 0.1
    assert run["versions"]["jax"] == jax.__version__ and Path("roof.png").exists()
    for result in run["results"]:
        result["median_s"] /= 2
    Path("b.json").write_text(json.dumps(run))
    lines = json.loads(command("bench --compare a.json b.json --json").out)
    assert [line["speed_up"] for line in lines] == [2] * len(run["results"])


def test_bench_takes_shapes_tasks_and_precisions_and_compares_with_format_1(command, monkeypatch):
    monkeypatch.setattr(suite, "bandwidth", lambda *_: 1e10)
    monkeypatch.setattr(suite, "matmul_rate", lambda *_: 1e11)
    monkeypatch.setattr(suite, "PROBE", suite.Shape(0, 4, 3))
    small = suite.Shape(200, 4, 3)
    monkeypatch.setattr(suite, "TRACED", {"jit": (small, 1), "vmap": (small, 2)})
    monkeypatch.setattr(suite, "CPU_PROBE_ROWS", 200)
    monkeypatch.setattr(jax, "local_devices", lambda **_: jax.devices("cpu")[:2])
    monkeypatch.setattr(timing, "LONG_S", 0)
    line = "bench --quick --json --shape 200x4x3 --precision float32 --plot roof.png --task "
    Path("new.json").write_text(
        command(line + "epochs,sweep,fit --task scaling,jit,vmap,probe").out
    )
    results = {r["task"]: r for r in json.loads(Path("new.json").read_text())["results"]}
    assert [*results] == [
        "epoch, batches of 64", "sweep of 16 rates", "fit", "fit on the device",
        "fit on 1 device(s)", "fit on 2 device(s)", "jit of fit", "vmap of 2 fits", "probe",
    ]  # fmt: skip
    assert all(r["error"] < 1e-4 and r["peak_bytes"] > 200 * 4 * 2 for r in results.values())
    old = Path(__file__).parents[1] / "fixtures/version_1_bench.json"
    (found,) = json.loads(command(f"bench --compare {old} new.json --json").out)
    assert found["task"] == "fit" and found["second_rows_per_s"] == results["fit"]["rows_per_s"]
    assert "ROWSxFEATURESxCLASSES" in command("bench --shape 100x5", 1).err


def test_demo_as_a_process_outside_the_checkout(tmp_path):
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "jax_linclass", "demo", "--json"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path, env=env))
    assert report["sgd"]["accuracy"] > 0.94 and report["fit"]["accuracy"] > 0.94
    assert report["grad_error"] < 1e-4 and 0 < report["gap"] < 1e-3
    folder = tmp_path / "jax-linclass"
    assert folder.stat().st_mode & 0o777 == 0o700 and any(folder.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="limits a file's size")
@pytest.mark.parametrize("flags", [[], ["-u"]])
def test_a_short_write_is_an_error(flags, command):
    command("train t.csv --target kind --out m")
    limit = "import resource as r, runpy; r.setrlimit(r.RLIMIT_FSIZE, (99_000, 99_000));"
    code = limit + "runpy.run_module('jax_linclass', run_name='__main__')"
    pd.concat([pd.read_csv("t.csv")] * 30).to_parquet("t.parquet")
    with open("out.csv", "w") as out:
        line = [sys.executable, *flags, "-c", code, "predict", "m", "t.parquet"]
        done = subprocess.run(line, stdout=out, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.splitlines() == ["Error: [Errno 27] File too large"]


def test_a_damaged_cache_entry_is_replaced(tmp_path):
    code = (
        "import jax; from jax_linclass.cli.cache import use_compilation_cache;"
        "use_compilation_cache(); print(jax.jit(lambda x: x + 1)(1))"
    )
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    (entry,) = (tmp_path / "jax-linclass").glob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:40])
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("2\n", "") and entry.stat().st_size > 40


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
