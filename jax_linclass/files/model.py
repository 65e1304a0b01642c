"""A trained model and its file: safetensors, so that loading it runs no code."""

import json
import os
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field, fields

import numpy as np
import safetensors
from safetensors.numpy import save

from jax_linclass.core.losses import n_logits
from jax_linclass.core.model import Params
from jax_linclass.files.features.encoding import MISSING_LEVEL, Category, Feature, Indexed, Number
from jax_linclass.files.features.reading import STYLES, Reading
from jax_linclass.files.tables.cells import Texts
from jax_linclass.functions.goodness import Goodness
from jax_linclass.functions.wald import Test
from jax_linclass.output.atomic import replacing

FORMAT_VERSION = 3
VERSION_KEY = "jax_linclass_format_version"
ARRAYS = ("covariance", "moments", "profile")


@dataclass(frozen=True)
class Model:
    """Parameters, with all that is needed to apply them to a table.

    Attributes:
        params: `w` (d, k) and `b` (k,), on the encoded features.
        target: the target column, whose levels are the classes.
        features: the encoding of each column that is used.
        columns: all the training table's columns, and `named`: whether it had a header.
        method: how it was trained: "optimum", "firth" or "sgd".
        errors: standard errors of `params` in the user's units, or why there are none.
        threshold: of two classes, the probability from which the second is predicted.
        covariance: (k, d + 1, k, d + 1), of `params`, with the bias last.
        moments: (2, d), each encoded feature's mean and mean square in training.
        weight: the column of row weights, if there was one, and `counts`: whether they count rows.
        n_groups: that the standard errors are clustered by, if they are.
        goodness: its likelihood beside the null model's, if it has standard errors.
        profile: (3, d + 1, k), the 95% intervals and p-values of Firth's fit, with the bias first.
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
    class_weight: str | None = None
    threshold: float | None = None
    covariance: np.ndarray | None = field(default=None, repr=False)
    moments: np.ndarray | None = field(default=None, repr=False)
    weight: str | None = None
    counts: bool = False
    n_groups: int | None = None
    goodness: Goodness | None = None
    profile: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_threshold(self.threshold, len(self.classes))

    @property
    def classes(self) -> list[str]:
        return [str(level) for level in self.target.levels]

    @property
    def terms(self) -> list[str]:
        return [term for feature in self.features for term in feature.terms]

    @property
    def pooled(self) -> dict[str, list[str]]:
        """The rare levels that each level of several stands for."""
        categories = (f for f in self.features if isinstance(f, Category) and f.pooled)
        return {
            f"{f.name}={f.labels[f.pool]}": [MISSING_LEVEL if t is None else t for t in f.pooled]
            for f in categories
        }


def check_threshold(threshold: float | None, n_classes: int = 2) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise ValueError(f"The threshold must lie between 0 and 1, not {threshold}.")
    if threshold is not None and n_classes > 2:
        raise ValueError(f"A threshold needs two classes, not {n_classes}. Leave out --threshold.")


def save_model(model: Model, path: str | os.PathLike) -> None:
    """Write the model. If that fails or is interrupted, any old file stays whole."""
    described = _fields(model)
    tensors = described.pop("params")._asdict() | {name: described.pop(name) for name in ARRAYS}
    described["target"] = _described(model.target, tensors)
    described["features"] = [_described(feature, tensors) for feature in model.features]
    if isinstance(model.errors, Params):
        tensors["w_error"], tensors["b_error"] = described.pop("errors")
    tensors = {k: np.ascontiguousarray(v, np.float64) for k, v in tensors.items() if v is not None}
    tensors["description"] = np.frombuffer(json.dumps(described).encode(), np.uint8)
    tensors["checksum"] = _checksum(tensors)
    with replacing(path) as file:
        file.write(save(tensors, {VERSION_KEY: str(FORMAT_VERSION)}))


def load_model(path: str | os.PathLike) -> Model:
    """Read a model that `save_model` wrote, in this release or an earlier one."""
    open(path, "rb").close()  # for the system's own message if it cannot be opened
    damaged = ValueError(f"{path} is damaged. Restore it from a copy, or train the model again.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get(VERSION_KEY, "")
            ours = version.isdecimal() and int(version) <= FORMAT_VERSION
            tensors = {name: file.get_tensor(name) for name in file.offset_keys() if ours}
    except safetensors.SafetensorError:
        raise ValueError(f"{path} is not a model file, or is damaged or cut short.") from None
    except (TypeError, AttributeError):  # of a type that NumPy does not have
        raise damaged from None
    if not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but not a jax-linclass model.")
    if not ours:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this program's "
            f"{FORMAT_VERSION}. Upgrade jax-linclass."
        )
    try:
        with np.errstate(all="ignore"):
            if _is_sound(model := _rebuilt(tensors, int(version))):
                return model
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        pass
    raise damaged


def _fields(value: Model | Feature | Reading) -> dict:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _checksum(tensors: dict[str, np.ndarray]) -> np.ndarray:
    total = 0
    for name, values in sorted(tensors.items()):
        total = zlib.crc32(values.tobytes(), zlib.crc32(f"{name}{values.dtype}".encode(), total))
    return np.array([total], np.uint32)


def _described(feature: Feature, tensors: dict) -> dict:
    described = {"type": type(feature).__name__, **_fields(feature)}
    if isinstance(feature, Indexed):
        tensors["scale"], tensors["indices"] = described.pop("scale"), described.pop("indices")
    return described | (_fields(described.pop("reading")) if isinstance(feature, Number) else {})


def _rebuilt(tensors: dict, version: int) -> Model:
    if (version > 1 or "checksum" in tensors) and tensors.pop("checksum") != _checksum(tensors):
        raise ValueError
    described = json.loads(tensors["description"].tobytes())
    if version == 1:
        _from_version_1(described, tensors)

    def feature(item: dict) -> Feature:
        if (kind := item.pop("type")) == "Number":
            scaling = [item.pop(name) for name in ("mean", "spread", "flagged")]
            item["strays"] = tuple(item.get("strays", ()))
            return Number(Reading(**item), *scaling)
        if kind == "Indexed":
            return Indexed(**item, indices=tensors["indices"].astype(int), scale=tensors["scale"])
        return {"Category": Category}[kind](**item)

    described["target"] = feature(described["target"])
    described["features"] = [*map(feature, described["features"])]
    if "w_error" in tensors:
        described["errors"] = Params(tensors["w_error"], tensors["b_error"])
    if figures := described.get("goodness"):
        described["goodness"] = Goodness(*map(float, figures[:-1]), Test(*figures[-1]))  # type: ignore[call-arg,arg-type]
    described |= {name: tensors.get(name) for name in ARRAYS}
    return Model(Params(tensors["w"], tensors["b"]), **described)


def _from_version_1(described: dict, tensors: dict) -> None:
    """It compared all categories as numbers where it could, and kept every LIBSVM index."""
    for item in (described["target"], *described["features"]):
        if item["type"] == "Category":
            item["numeric"] = True
        if item["type"] == "Indexed":
            tensors["indices"] = item["base"] + np.arange(len(tensors["scale"]))


def _is_sound(model: Model) -> bool:
    """Version 1 has no checksum, and any file can be written by another program."""
    (w, b), k = model.params, n_logits(len(model.classes))
    d = sum(feature.width for feature in model.features)
    numbers: list = [w, b, model.l2, model.l1, model.n_groups or 0]
    texts = [model.weight or "", model.method, *model.columns, *model.target.levels]
    for feature in (model.target, *model.features):
        texts.append(feature.name)
        numbers += [*feature.units(), 1 / feature.units()[1]]
        if isinstance(feature, Category):
            feature.encode(Texts(np.arange(2), ["1", None]), defaultdict(Counter))
        elif isinstance(feature, Indexed):
            numbers += [feature.base, feature.indices + feature.scale]
        elif feature.reading.style not in (None, *STYLES[feature.reading.kind]):
            return False
        else:
            texts += [feature.reading.unit, *feature.reading.strays]
            numbers += [feature.reading.first_year, np.sqrt(feature.spread)]
    errors = (w, b) if isinstance(model.errors, str) else model.errors
    shapes: list = [(w, (d, k)), (b, (k,)), (errors[0], (d, k)), (errors[1], (k,))]
    shapes += [(model.covariance, (k, d + 1) * 2), (model.moments, (2, d))]
    shapes += [(model.profile, (3, d + 1, k))]
    return (
        all(a is None or (a.shape, a.dtype) == (shape, np.float64) for a, shape in shapes)
        and all(np.isfinite(values).all() for values in numbers)
        and all(isinstance(text, str) for text in texts)
        and min(d, len(model.classes) - 1, model.n_rows) > 0
    )
