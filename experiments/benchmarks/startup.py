"""Small jobs, each as the first call in a fresh process, and the command as a whole process."""

import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import statsmodels.api as sm
import workloads
from sklearn import datasets, linear_model
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV
from workloads import in_fresh_process, timed

from jax_linclass import estimator, fit, summary

SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky")
JOBS = ("iris", "digits", "summary", "rfe", "grid-search", "cross-validation")

PEER_TRAIN = """
import pickle, sys, pandas as pd
from sklearn import compose, impute, linear_model, metrics, model_selection, pipeline, preprocessing
x = pd.read_csv(sys.argv[1]); y = x.pop(sys.argv[2])
numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
columns = compose.make_column_transformer(
    (numbers, compose.make_column_selector(dtype_include="number")),
    remainder=preprocessing.OneHotEncoder(handle_unknown="ignore"))
model = pipeline.make_pipeline(columns, linear_model.LogisticRegression(solver="newton-cholesky"))
a, b, ya, yb = model_selection.train_test_split(x, y, test_size=0.2, stratify=y)
print(model.fit(a, ya).score(b, yb), metrics.log_loss(yb, model.predict_proba(b)))
pickle.dump(model.fit(x, y), open(sys.argv[3], "wb"))
"""
PEER_PREDICT = """
import pickle, sys, pandas as pd
model, x = pickle.load(open(sys.argv[1], "rb")), pd.read_csv(sys.argv[2])
p = pd.DataFrame(model.predict_proba(x), columns=model.classes_)
p.assign(prediction=p.idxmax(axis=1)).to_csv(sys.stdout, index=False)
"""


def job(name: str, solver: str | None) -> Callable:
    """Ours if `solver` is None. A peer's tolerance of 1e-8 brings it to the optimum."""
    module = estimator if solver is None else linear_model
    options = {} if solver is None else {"solver": solver, "tol": 1e-8, "max_iter": 10_000}
    load = getattr(datasets, f"load_{name}", datasets.load_breast_cancer)
    x, y = load(return_X_y=True)
    model = module.LogisticRegression(**options)
    if name in ("iris", "digits"):
        return partial(fit, x, y, 1 / len(y)) if solver is None else partial(model.fit, x, y)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    if name == "summary":
        if solver is None:
            return lambda: str(summary(fit(x[:, :8], y), x[:, :8], y))
        return lambda: str(sm.Logit(y, sm.add_constant(x[:, :8])).fit(disp=0).summary())
    searches = {
        "rfe": RFE(model, n_features_to_select=20),
        "grid-search": GridSearchCV(model, {"C": [0.01, 0.1, 1, 10]}),
        "cross-validation": module.LogisticRegressionCV(**options),
    }
    return partial(searches[name].fit, x, y)


def first_call(name: str, solver: str | None) -> float:
    with warnings.catch_warnings(action="ignore"):
        return timed(job(name, solver))[0]


def commands(table: Path, target: str) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def seconds(*words: object) -> float:
            env = os.environ | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)}
            return timed(partial(subprocess.check_output, [sys.executable, *words], env=env), 3)[0]

        ours, model, pickled = ("-m", "jax_linclass"), f"{folder}/model", f"{folder}/pickle"
        train = seconds(*ours, "train", table, "--target", target, "--out", model)
        peer = seconds("-c", PEER_TRAIN, table, target, pickled)
        print(f"train on {table.name}: {train:.2f} s; pandas and scikit-learn {peer:.2f} s")
        predict, peer = (
            seconds(*ours, "predict", model, table),
            seconds("-c", PEER_PREDICT, pickled, table),
        )
        print(f"  predict: {predict:.2f} s; {peer:.2f} s. --help: {seconds(*ours, '--help'):.2f} s")


def main() -> None:
    options = workloads.command_line(__doc__, [*JOBS, "command"])
    for name in (name for name in options.only if name in JOBS):
        ours = np.median([in_fresh_process(first_call, name, None) for _ in range(3)])
        solvers = ["statsmodels"] if name == "summary" else SOLVERS
        solvers = [solver for solver in solvers if re.search(options.peers, solver)] or solvers
        seconds, solver = min((in_fresh_process(first_call, name, s), s) for s in solvers)
        print(f"{name}: {1e3 * ours:.1f} ms; {solver} {1e3 * seconds:.1f} ms", flush=True)
    if "command" in options.only:
        commands(options.data / "tables/penguins.csv", "species")
        commands(options.data / "tables/adult.csv.gz", "income")


if __name__ == "__main__":
    main()
