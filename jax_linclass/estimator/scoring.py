"""scikit-learn's scorers, set up for held-out rows that may lack a class."""

import warnings
from collections.abc import Callable
from copy import copy
from inspect import signature
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import get_routing_for_object

from jax_linclass.inputs.batch import Matrix


def is_routing() -> bool:
    return get_config()["enable_metadata_routing"]


def check_routed(params: dict) -> None:
    if params and not is_routing():
        raise ValueError(
            "Passing extra keyword arguments is only supported if enable_metadata_routing=True, "
            f"and these were passed: {sorted(params)}."
        )


def make_scorer(scoring: Any, classes: np.ndarray) -> Callable:
    """A metric is told all the classes and, of two, that the second is the positive one."""
    if scoring in (None, "accuracy"):
        return _accuracy
    if not hasattr(scorer := get_scorer(scoring), "_score_func"):
        return scorer
    told = {"labels": classes} | ({"pos_label": classes[1]} if len(classes) == 2 else {})
    taken = signature(scorer._score_func).parameters
    scorer = copy(scorer)
    scorer._kwargs = {name: told[name] for name in told if name in taken} | scorer._kwargs
    return scorer


def metadata_for(scorer: Callable, metadata: dict[str, Matrix]) -> dict[str, Matrix]:
    """What it has requested. It gets the weights too, unless it declines or cannot take them."""
    metadata = {name: value for name, value in metadata.items() if value is not None}
    requests = {}
    if is_routing() and hasattr(scorer, "get_metadata_routing"):
        requests = get_routing_for_object(scorer).score.requests
    if "sample_weight" in metadata and requests.get("sample_weight") is None:
        taken = signature(getattr(scorer, "_score_func", scorer)).parameters
        takes = "sample_weight" in taken or any(p.kind == p.VAR_KEYWORD for p in taken.values())
        requests = requests | {"sample_weight": takes}
        if not takes:
            warnings.warn(
                "The scorer takes no sample_weight, so all rows count alike.", stacklevel=3
            )
    sources = {name: name if asked is True else asked for name, asked in requests.items()}
    return {name: metadata[source] for name, source in sources.items() if source in metadata}


def _accuracy(model: Any, x: Matrix, y: Matrix, sample_weight: Matrix = None) -> float:
    """scikit-learn's scorer would check the labels again, which takes as long as a small fit."""
    return float(np.average(model.predict(x) == y, weights=sample_weight))
