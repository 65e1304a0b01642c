"""A trained model and its file: safetensors, so that loading it runs no code."""

import json
import os
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import safetensors
from safetensors.numpy import save

from jax_linclass.core.losses import n_logits
from jax_linclass.core.model import Params
from jax_linclass.features.encoding import Category, Feature, Indexed, Number
from jax_linclass.output.atomic import replacing

FORMAT_VERSION = 1
VERSION_KEY = "jax_linclass_format_version"
FEATURES: dict[str, type] = {"Number": Number, "Category": Category, "Indexed": Indexed}


@dataclass
class Model:
    """Parameters, with all that is needed to apply them to a file.

    Attributes:
        params: `w` (d, k) and `b` (k,), on the encoded features.
        target: the target column, whose levels are the classes.
        features: the encoding of each column that is used.
        columns: all the training file's columns, and `named`: whether it had a header.
        method: how it was trained: "optimum" or "sgd".
        errors: standard errors in the user's units, or why there are none.
    """

    params: Params
    target: Category
    features: list[Feature]
    columns: list[str]
    named: bool
    n_rows: int
    l2: float
    l1: float
    method: str
    errors: Params | str

    @property
    def classes(self) -> list[str]:
        return [str(level) for level in self.target.levels]

    @property
    def terms(self) -> list[str]:
        return [term for feature in self.features for term in feature.terms]


def save_model(model: Model, path: str | os.PathLike) -> None:
    """Write the model. If that fails or is interrupted, any old file stays whole."""
    tensors: dict[str, Any] = model.params._asdict()
    described = {field.name: getattr(model, field.name) for field in fields(model)[1:]}
    described["target"] = _described(model.target, tensors)
    described["features"] = [_described(feature, tensors) for feature in model.features]
    if isinstance(model.errors, Params):
        tensors["w_error"], tensors["b_error"] = described.pop("errors")
    tensors = {name: np.ascontiguousarray(value, np.float64) for name, value in tensors.items()}
    tensors["description"] = np.frombuffer(json.dumps(described).encode(), np.uint8)
    with replacing(path) as file:
        file.write(save(tensors, {VERSION_KEY: str(FORMAT_VERSION)}))


def load_model(path: str | os.PathLike) -> Model:
    """Read a model that `save_model` wrote."""
    open(path, "rb").close()  # for the system's own message if it cannot be opened
    try:
        with safetensors.safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get(VERSION_KEY, "")
            if not version.isdecimal():
                raise ValueError(f"{path} is a safetensors file, but not a jax-linclass model.")
            if int(version) > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {version}, which is newer than this program's "
                    f"{FORMAT_VERSION}. Upgrade jax-linclass."
                )
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except safetensors.SafetensorError:
        raise ValueError(f"{path} is not a model file, or it has been cut short.") from None
    try:
        return _rebuilt(tensors)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _described(feature: Feature, tensors: dict) -> dict:
    described = {field.name: getattr(feature, field.name) for field in fields(feature)}
    if isinstance(feature, Indexed):
        tensors["scale"] = described.pop("scale")
    return {"type": type(feature).__name__, **described}


def _rebuilt(tensors: dict) -> Model:
    def feature(described: dict) -> Any:
        kind = FEATURES[described.pop("type")]
        return kind(**described, **({"scale": tensors["scale"]} if kind is Indexed else {}))

    described = json.loads(tensors["description"].tobytes())
    described["target"] = feature(described["target"])
    described["features"] = [feature(item) for item in described["features"]]
    if "w_error" in tensors:
        described["errors"] = Params(tensors["w_error"], tensors["b_error"])
    model = Model(Params(tensors["w"], tensors["b"]), **described)
    d, k = sum(feature.width for feature in model.features), n_logits(len(model.classes))
    w, b = model.params
    if (w.shape, b.shape) != ((d, k), (k,)) or not np.isfinite(w.sum() + b.sum()):
        raise ValueError("its weights do not fit its description.")
    return model
