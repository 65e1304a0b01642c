"""The mathematics of one row: its logits `z`, its probabilities `p` and its target `t`.

Logistic regression has one logit (k = 1) and softmax regression one per class (k = K). Classes
run along the first axis, so each formula also takes many rows side by side, as (k, n).
Descent, the solver, prediction and the standard errors all take their formulas from here.
"""

from jaxtyping import Float, Int, Shaped

from jax_linclass.core.arrays import Array, log_softmax, namespace, sigmoids, softmax, softplus

PerLogit = Float[Array, "k *n"]
PerClass = Float[Array, "K *n"]
Scalar = Float[Array, ""]


def n_logits(n_classes: int) -> int:
    """Two classes need only one logit."""
    return 1 if n_classes == 2 else n_classes


def class_logits(z: PerLogit) -> PerClass:
    """One logit per class. In logistic regression, that of class 0 is zero."""
    xp = namespace(z)
    return xp.concatenate([xp.zeros_like(z), z]) if len(z) == 1 else z


def class_shares(t: PerLogit) -> PerClass:
    """One share per class. In logistic regression, class 0 has what class 1 leaves."""
    return namespace(t).concatenate([1 - t, t]) if len(t) == 1 else t


def target(y: Shaped[Array, "*K"], z: PerLogit) -> PerLogit:
    """One row's label in the shape of its logits: from a class, a probability of class 1, or a
    share for each class."""
    return targets(y[None], z)[:, 0]


def targets(y: Shaped[Array, "n *K"], z: PerLogit) -> Float[Array, "k n"]:
    """The same for many rows side by side."""
    if y.ndim == 2:
        shares = y.T / y.sum(axis=1)
    elif len(z) == 1:
        return y[None].astype(z.dtype)
    else:
        shares = y == namespace(z).arange(len(z))[:, None]
    return (shares[1:] if len(z) == 1 else shares).astype(z.dtype)  # one logit is that of class 1


def decision(z: PerLogit) -> Int[Array, "*n"]:
    """Class 1 where z >= 0, or the first of the largest logits."""
    return (z[0] >= 0).astype(int) if len(z) == 1 else z.argmax(axis=0)


def probabilities(z: PerLogit) -> PerClass:
    """p = softmax(z). In logistic regression, that is sigmoid(-z) and sigmoid(z)."""
    return sigmoids(z) if len(z) == 1 else softmax(z)


def cross_entropy(z: PerLogit, t: PerLogit) -> Float[Array, "*n"]:
    """-sum(t log p), computed from the logits so that it stays finite when p rounds to 0."""
    if len(z) == 1:
        return (t * softplus(-z) + (1 - t) * softplus(z))[0]
    return -(t * log_softmax(z)).sum(axis=0)


def cross_entropy_given(p: PerClass, z: PerLogit, t: PerLogit) -> Float[Array, "*n"]:
    """The same, from p at hand. The largest p never rounds to 0, and log p follows from it."""
    xp = namespace(z)
    if len(z) == 1:
        return xp.maximum(z[0], 0) - t[0] * z[0] - xp.log(xp.maximum(p[0], p[1]))
    return xp.einsum("c...,c...->...", t, z.max(axis=0) - z) - xp.log(p.max(axis=0))


def residual(p: PerClass, t: PerLogit) -> PerLogit:
    """p - t, the derivative of the cross-entropy in z.

    Where the model is sure and right, p rounds to 1 and a plain p - t rounds to 0. So that entry
    is taken from the other classes, whose probabilities are small and keep their digits.
    """
    if len(t) == 1:
        return (1 - t) * p[1:] - t * p[:1]
    difference = p - t
    difference -= t * difference.sum(axis=0)  # the sum would be 0 but for rounding
    return difference


def curvature_times(p: PerClass, v: PerLogit) -> PerLogit:
    """(diag(p) - p p') v, the second derivative times v. It is also dp/dz times v."""
    if len(v) == 1:
        return p[:1] * p[1:] * v
    product = p * (v - (p * v).sum(axis=0))
    return product - p * product.sum(axis=0)  # as in `residual`


def squared_error(z: PerLogit, t: PerLogit) -> Float[Array, "*n"]:
    """sum((p - t)^2), which is not convex in z."""
    return (residual(probabilities(z), t) ** 2).sum(axis=0)


LOSSES = {"cross_entropy": cross_entropy, "squared_error": squared_error}
