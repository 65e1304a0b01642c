import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jax_linclass as lc
from jax_linclass import api
from jax_linclass.core import gradients, step

PACKAGE = Path(lc.__file__).parent
LAYERS = """choices core runtime inputs rows functions solver output training research inference
api estimator files plots bench cli __main__""".split()  # noqa: SIM905


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_one_way():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = LAYERS.index(Path(path.relative_to(PACKAGE).parts[0]).stem)
        for package, *parts in (name.split(".") for name in imports(path)):
            if package == "jax_linclass":
                layer = parts[0] if parts and parts[0] in LAYERS else "estimator"
                assert LAYERS.index(layer) <= own, f"{path} imports {parts}"
            elif own <= 1:
                assert package in {"jax", "jaxtyping", "numpy", "optax", *sys.stdlib_module_names}


def test_importing_loads_nothing_heavy_and_changes_no_setting():
    code = (
        "import jax, optax, sys; before = dict(jax.config.values); import jax_linclass.api;"
        "assert before.items() <= jax.config.values.items(); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    unwanted = {"sklearn", "duckdb", "matplotlib", "typer", "safetensors", "pandas", "rich"}
    assert not (
        unwanted | {f"jax_linclass.{name}" for name in LAYERS[LAYERS.index("estimator") :]}
    ) & set(loaded.stdout.split())


def test_every_public_name_has_a_docstring_and_is_in_the_manual():
    manual = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
    for name in lc.__all__:
        assert not getattr(lc, name).__doc__.startswith(f"{name}(") and name in manual


def test_docstrings_list_only_arguments_that_exist():
    functions = [getattr(lc, name) for name in filter(str.islower, lc.__all__)]
    for fn in (*functions, gradients.loss, gradients.grad, step.train_step):
        listed = inspect.getdoc(fn).partition("Args:")[2].partition("\n\n")[0]
        names = ", ".join(re.findall(r"^ {4}(\w[\w, ]*): ", listed, re.M))
        assert {*re.findall(r"\w+", names)} <= {*inspect.signature(fn).parameters}, fn


def test_public_functions_own_their_keywords():
    for name in filter(str.islower, lc.__all__):
        with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword .*'lambd'"):
            getattr(lc, name)(lambd=1)


def test_small_work_never_starts_jax_and_forks_safely(tmp_path):
    code = """
import multiprocessing, numpy as np, jax_linclass as lc
from jax._src.xla_bridge import backends_are_initialized
from jax_linclass import files
from jax_linclass.estimator import LogisticRegression, LogisticRegressionCV
x = np.random.default_rng(0).normal(size=(40_000, 9))
y = np.arange(40_000) % 3
lc.summary(result := lc.fit(x, y), x, y), lc.influence(result, x, y), lc.predict(result.params, x)
lc.path(x[:99], y[:99]), lc.fit_many(x, y, np.ones((2, 40_000)))
LogisticRegressionCV().fit(x[:99], y[:99])
np.savez("data", x=x[:99], y=y[:99])
files.evaluate(files.train("data.npz").model, "data.npz")
assert not backends_are_initialized()
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.starmap(LogisticRegression().fit, [(x, y)] * 2)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=100, cwd=tmp_path)


def test_help_loads_no_jax():
    command = [sys.executable, "-m", "jax_linclass", "--help"]
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    shown = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert "predict" in shown.stdout and " typer" in shown.stderr and " jax\n" not in shown.stderr


def test_the_package_is_whole_in_a_script_of_any_name(tmp_path):
    script = tmp_path / "jax-linclass"
    script.write_text("from jax_linclass import *; print(init_params(2, 3).w.shape)")
    shown = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert shown.stdout == "(2, 3)\n"
    assert {*lc.__all__} == {name for name in vars(api) if name[0] != "_"} <= {*dir(lc)}


def test_the_package_may_first_be_used_inside_a_trace():
    code = """
import jax, jax_linclass as lc
jax.jit(lambda x: lc.logits(lc.init_params(2, 3), x))(jax.numpy.ones(2))
from jax_linclass.runtime.tracing import in_transformation
assert not in_transformation() and jax.jit(in_transformation)()
lc.fit([[0.0], [1.0]], [0, 1], 0.1)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=100)
