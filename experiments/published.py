"""Reproduce the published coefficients, standard errors and error rates in published.json."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import jax_linclass as lc

# Half a unit in the last printed place. R stops a little early, which shows in its errors.
TOLERANCE = {"coef": 1e-6, "se": 5e-5}
TWO_DECIMALS = 0.005


def column(table: pd.DataFrame, term: str) -> np.ndarray:
    name, _, level = term.partition("=")
    return np.array(table[name].astype(str) == level if level else table[name], float)


def reproduce(table: pd.DataFrame, study: dict) -> dict:
    x = np.column_stack([column(table, term) for term in study["terms"][1:]])
    y = np.unique(table[study["target"]], return_inverse=True)[1]
    if "split" in study:
        seen = np.array(table[study["split"]], bool)
        wrong = lc.predict(lc.fit(x[seen], y[seen]).params, x) != y
        return {"train_error": wrong[seen].mean(), "test_error": wrong[~seen].mean()}
    found = lc.summary(lc.fit(x, y), x, y, feature_names=study["terms"][1:])
    print(found)
    return {
        "coef": found.coefficient[:, 0],
        "se": found.standard_error[:, 0],
        "deviance": -2 * found.log_likelihood,
        "null_deviance": 2 * len(y) * lc.fit(0 * x, y).objective,
        "aic": found.aic,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of published.json and its tables")
    folder, agreed = parser.parse_args().data, []
    for name, study in json.loads((folder / "published.json").read_bytes()).items():
        print(f"\n{name}: {study['source']}")
        for figure, value in reproduce(pd.read_csv(folder / study["file"]), study).items():
            difference = np.abs(value - np.array(study[figure])).max()
            agreed.append(difference <= TOLERANCE.get(figure, TWO_DECIMALS))
            print(f"  {figure}: {'agrees' if agreed[-1] else 'DIFFERS'}, within {difference:.1e}")
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
