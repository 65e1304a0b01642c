"""The public `logits`, `loss`, `grad` and the rest: the core's formulas, for any input.

That is lists, frames, sparse matrices, float64 and single rows.
"""

from collections.abc import Callable

import jax
from jaxtyping import Array

from jax_linclass.core import gradients, model
from jax_linclass.core.losses import Scalar
from jax_linclass.core.model import Params
from jax_linclass.functions import guarded
from jax_linclass.functions.operands import given, labelled_call, predicted
from jax_linclass.inputs.batch import Features, Matrix, Numbers
from jax_linclass.inputs.hints import public


@public
def logits(params: Params, x: Features, offset: Numbers | None = None) -> Array:
    """z = x @ w + b, (n, k), from x (n, d) and any `offset` (n,) or (n, k).

    Here and in the other predictions, one row (d,) may stand for x. Leading axes of `params`, as
    from `path`, lead the result too.

    >>> logits(Params(w=[[2.0]], b=[-1.0]), [[0.5], [2.0]])
    array([[0.],
           [3.]])
    """
    return predicted(model.logits, params, x, offset)


@public
def predict_proba(params: Params, x: Features, offset: Numbers | None = None) -> Array:
    """The probability of each class, (n, K), from x (n, d).

    >>> predict_proba(Params(w=[[2.0]], b=[-1.0]), [[0.5]])
    array([[0.5, 0.5]])
    """
    return predicted(model.predict_proba, params, x, offset)


@public
def predict(params: Params, x: Features, offset: Numbers | None = None) -> Array:
    """The likeliest class, (n,), from x (n, d). A tie goes to class 1 of two, or else the first.

    >>> predict(Params(w=[[2.0]], b=[-1.0]), [[0.0], [0.5]])
    array([0, 1])
    """
    return predicted(model.predict, params, x, offset)


@public
def loss(
    params: Params,
    x: Features,
    y: Numbers,
    l2: Numbers | None = 0.0,
    sample_weight: Numbers | None = None,
    *,
    kind: str = "cross_entropy",
    total_weight: Numbers | None = None,
) -> Scalar:
    """The weighted mean of the row losses, plus l2/2 * sum(w**2), by core/gradients.py.

    Args:
        params: one model, or many along leading axes, which are then those of the result.
        x: (n, d).
        y: class indices (n,), probabilities of class 1 (n,), or one-hot or soft labels (n, K). For
            the models of many labels, their label matrix (n, L).
        l2: () or (d,).
        sample_weight: (n,).
        kind: "cross_entropy" or "squared_error".
        total_weight: to divide by in place of the weights' sum, for part of a larger set of rows.

    >>> print(loss(Params(w=[[0.0]], b=[0.0]), [[1.0]], [1]).round(4))  # log 2
    0.6931
    """
    options = given(l2=l2, sample_weight=sample_weight, kind=kind, total_weight=total_weight)
    with labelled_call(params, x, y, options, many=True) as call:
        return call.result(guarded.loss(*call.operands, **call.options))


@public
def grad(
    params: Params,
    x: Features,
    y: Numbers,
    l2: Numbers | None = 0.0,
    sample_weight: Numbers | None = None,
    *,
    kind: str = "cross_entropy",
    total_weight: Numbers | None = None,
) -> Params:
    """The gradient of `loss` for one model, `w` (d, k) and `b` (k,), from the same arguments.

    It is derived by hand, in core/gradients.py.

    >>> grad(Params(w=[[0.0]], b=[0.0]), [[3.0]], [1])  # x (p - y), and p - y
    Params(w=array([[-1.5]]), b=array([-0.5]))
    """
    options = given(l2=l2, sample_weight=sample_weight, kind=kind, total_weight=total_weight)
    with labelled_call(params, x, y, options) as call:
        return call.result(guarded.grad(*call.operands, **call.options))


@public
def check_grad(
    params: Params,
    x: Features,
    y: Numbers,
    grad_fn: Callable[..., Params] = grad,
    loss_fn: Callable[..., Scalar] = loss,
    *,
    l2: Numbers | None = None,
    sample_weight: Numbers | None = None,
    kind: str | None = None,
    total_weight: Numbers | None = None,
) -> Scalar:
    """The relative error, (), of `grad_fn(params, x, y)` against `jax.grad` of `loss`.

    A right gradient gives rounding error, even at the optimum. Above 1e-3 it is wrong. `loss_fn` is
    a loss of your own. Any keywords of `loss` that are given go to both functions.

    >>> zero, x, y = Params(w=[[0.0]], b=[0.0]), [[3.0], [1.0]], [1, 1]
    >>> print(check_grad(zero, x, y) < 1e-12)
    True
    >>> wrong = lambda *args: Params(*(1.01 * part for part in grad(*args)))
    >>> print(check_grad(zero, x, y, wrong).round(4))
    0.01
    """
    options = given(l2=l2, sample_weight=sample_weight, kind=kind, total_weight=total_weight)
    with labelled_call(params, x, y, options) as call, jax.default_matmul_precision("highest"):
        functions = guarded.with_options(unchecked(grad_fn), unchecked(loss_fn), call.options)
        return call.result(gradients.check_grad(*call.operands, *functions))  # type: ignore[call-arg]


def unchecked(fn: Matrix) -> Matrix:
    """For rows that have been checked already."""
    return guarded.grad if fn is grad else guarded.loss if fn is loss else fn
