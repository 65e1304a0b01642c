"""The mathematics of one row: its logits `z`, its probabilities `p` and its target `t`.

Logistic regression has one logit (k = 1) and softmax regression one per class (k = K). Classes
run along the first axis, so each formula also takes many rows side by side, as (k, n).
Descent, the solver, prediction and the standard errors all take their formulas from here.
"""

from jaxtyping import Array, Float, Int, Shaped

from jax_linclass.core.arrays import log_softmax, namespace, sigmoid, softmax, softplus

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


def targets(y: Shaped[Array, "n *K"], z: Float[Array, "k n"]) -> Float[Array, "k n"]:
    """Shares per class, probabilities of class 1, or class indices, in the shape of `z`."""
    if y.ndim == 2:
        return (y.T[-len(z) :] / y.sum(axis=1)).astype(z.dtype)
    if len(z) == 1:
        return y[None].astype(z.dtype)
    return (y == namespace(z).arange(len(z))[:, None]).astype(z.dtype)


def decision(z: PerLogit) -> Int[Array, "*n"]:
    """Class 1 where z >= 0, or the first of the largest logits."""
    return (z[0] >= 0).astype(int) if len(z) == 1 else z.argmax(axis=0)


def probability(z: PerLogit) -> PerLogit:
    """p = sigmoid(z), of class 1, or p = softmax(z)."""
    return sigmoid(z) if len(z) == 1 else softmax(z)


def cross_entropy(z: PerLogit, t: PerLogit) -> Float[Array, "*n"]:
    """-sum(t log p), computed from the logits so that it stays finite when p rounds to 0."""
    if len(z) == 1:
        return (t * softplus(-z) + (1 - t) * softplus(z))[0]
    return -(t * log_softmax(z)).sum(axis=0)


def residual(p: PerLogit, t: PerLogit) -> PerLogit:
    """The derivative of the cross-entropy in z."""
    return p - t


def curvature(p: PerLogit) -> PerLogit:
    """The diagonal of its second derivative."""
    return p * (1 - p)


def curvature_times(p: PerLogit, v: PerLogit) -> PerLogit:
    """(diag(p) - p p') v, the whole second derivative times v. It is also dp/dz times v."""
    return curvature(p) * v if len(p) == 1 else p * (v - (p * v).sum(axis=0))


def squared_error(z: PerLogit, t: PerLogit) -> Float[Array, "*n"]:
    """sum((p - t)^2), which is not convex in z."""
    return (residual(probability(z), t) ** 2).sum(axis=0)


LOSSES = {"cross_entropy": cross_entropy, "squared_error": squared_error}
