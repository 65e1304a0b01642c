"""Mistakes that students make in a call, each met with its fix."""

import difflib
import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

from jax_linclass.core.model import Params
from jax_linclass.inputs.names import check_one_order
from jax_linclass.runtime.explicit import on_any_mesh

P = ParamSpec("P")
T = TypeVar("T")

# Other libraries' keywords, and for each a keyword of ours and how to use it.
FOREIGN_KEYWORDS = {
    "lr learning_rate rate step_size eta schedule": ("optimizer", "optimizer=optax.sgd(0.1)"),
    "momentum": ("optimizer", "optimizer=optax.sgd(0.1, momentum=0.9)"),
    "C": ("l2", "l2=1 / (C * len(y))"),
    "alpha lam lambd lambda_ penalty reg regularization weight_decay": ("l2", "l2= or l1="),
    "fit_intercept intercept": ("bias", "bias="),
    "seed random_state rng": ("key", "key=jax.random.key(seed), the first argument"),
    "X": ("x", "x"),
    "cv": ("folds", "folds="),
    "weight weights class_weight": ("sample_weight", "sample_weight=, with a weight for each row"),
    "n_iter steps num_steps iterations max_iter": ("epochs", "epochs="),
}
UNEXPECTED = re.compile(r"(\S+)\(\) got an unexpected keyword argument '(\w+)'")


def with_hints(fn: Callable[P, T]) -> Callable[P, T]:
    """A keyword that `fn` does not take is met with the one that was probably meant, and pandas
    arguments that are out of step with each other are refused."""
    own = [*inspect.signature(fn).parameters]

    @wraps(fn)
    def hinting(*args: P.args, **keywords: P.kwargs) -> T:
        check_one_order((*args, *keywords.values()))
        try:
            return fn(*args, **keywords)
        except TypeError as error:
            found = UNEXPECTED.match(str(error))
            if not found or found[2] not in keywords or found[2] in own:
                raise
            raise TypeError(f"{found[0]}. {_advice(found[2], own)}") from None

    return hinting


def public(fn: Callable[P, T]) -> Callable[P, T]:
    return with_hints(on_any_mesh(fn))


def _advice(keyword: str, own: list[str]) -> str:
    for foreign, (name, use) in FOREIGN_KEYWORDS.items():
        if keyword in foreign.split() and name in own:
            return f"Pass {use}."
    if close := difflib.get_close_matches(keyword.lower(), own, 1):
        return f"Did you mean {close[0]}?"
    if keyword in ("lr", "learning_rate", "epochs", "optimizer") and "tol" in own:
        return "It finds the optimum with no rate or epochs. For gradient descent use train."
    return f"It takes {', '.join(own)}."


def check_is_params(params: object, name: str = "params") -> None:
    if isinstance(params, Params):
        return
    if hasattr(params, "params") or (hasattr(params, "fit") and hasattr(params, "best")):
        fix = "Pass its `.params`." if hasattr(params, "params") else "Pass its `.fit.params`."
    elif hasattr(params, "coef_"):
        fix = "Pass Params(model.coef_.T, model.intercept_)."
    elif isinstance(params, tuple | list) and len(params) == 2:
        if not hasattr(params[0], "opt_state"):
            return
        fix = "Training returns a pair: write `state, history = ...`, and pass `state.params`."
    elif isinstance(params, dict):
        fix = "Pass Params(**params)."
    else:
        fix = "It comes first, before x. Make it with init_params, or take it from a fit."
    raise ValueError(f"{name} must be Params(w, b), not {kind_of(params)}. {fix}")


def check_key(key: object) -> None:
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    typed = isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    if typed and shape:
        raise ValueError(
            f"key must be one key, not {shape} of them. To use many, jax.vmap over them."
        )
    if not typed and not (dtype == "uint32" and shape in ((2,), (4,))):
        raise ValueError(
            f"The first argument must be a random key, not {kind_of(key)}. Pass "
            f"jax.random.key({key if isinstance(key, int) else 0})."
        )


def kind_of(value: object) -> str:
    if hasattr(value, "shape"):
        return f"an array of shape {value.shape}"
    return (
        f"the {type(value).__name__} {value}"
        if isinstance(value, int | float | str)
        else f"a {type(value).__name__}"
    )
