"""The mathematics of one row, as functions of its logits `z` and its target `t`.

Logistic regression has one logit (k = 1) and softmax regression one per class (k = K). Classes
run along the first axis, so each formula also takes many rows side by side, as (k, n).
Descent, the solver and the standard errors all take their formulas from here.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

PerLogit = Float[Array, "k *n"]
PerClass = Float[Array, "K *n"]
Scalar = Float[Array, ""]

# Soft labels are often rounded, as in (0.33, 0.33, 0.33).
LABEL_SUM_TOLERANCE = 0.015


def n_logits(n_classes: int) -> int:
    """Two classes need only one logit."""
    return 1 if n_classes == 2 else n_classes


def class_logits(z: PerLogit) -> PerClass:
    """One logit per class. In logistic regression, that of class 0 is zero."""
    return jnp.concatenate([jnp.zeros_like(z), z]) if len(z) == 1 else z


def class_shares(t: PerLogit) -> PerClass:
    """One share per class. In logistic regression, class 0 has what class 1 leaves."""
    return jnp.concatenate([1 - t, t]) if len(t) == 1 else t


def decision(z: PerLogit) -> Int[Array, "*n"]:
    """Class 1 where z >= 0, or the first of the largest logits."""
    return (z[0] >= 0).astype(int) if len(z) == 1 else jnp.argmax(z, axis=0)


def probability(z: PerLogit) -> PerLogit:
    """p = sigmoid(z), of class 1, or p = softmax(z)."""
    return jax.nn.sigmoid(z) if len(z) == 1 else jax.nn.softmax(z, axis=0)


def cross_entropy(z: PerLogit, t: PerLogit) -> Float[Array, "*n"]:
    """-sum(t log p), computed from the logits so that it stays finite when p rounds to 0."""
    if len(z) == 1:
        return (t * jax.nn.softplus(-z) + (1 - t) * jax.nn.softplus(z))[0]
    return -jnp.sum(t * jax.nn.log_softmax(z, axis=0), axis=0)


def residual(z: PerLogit, t: PerLogit) -> PerLogit:
    """p - t, the derivative of the cross-entropy in z."""
    return probability(z) - t


def curvature(z: PerLogit) -> PerLogit:
    """p (1 - p), the diagonal of the cross-entropy's second derivative in z."""
    p = probability(z)
    return p * (probability(-z) if len(z) == 1 else 1 - p)


def curvature_times(z: PerLogit, v: PerLogit) -> PerLogit:
    """(diag(p) - p p') v, the whole second derivative times v. It is also dp/dz times v."""
    if len(z) == 1:
        return curvature(z) * v
    p = probability(z)
    return p * (v - jnp.sum(p * v, axis=0))


def squared_error(z: PerLogit, t: PerLogit) -> Float[Array, "*n"]:
    """sum((p - t)^2), which is not convex in z."""
    return jnp.sum(residual(z, t) ** 2, axis=0)


def squared_error_slope(z: PerLogit, t: PerLogit) -> PerLogit:
    """2 (dp/dz) (p - t), by the chain rule."""
    return 2 * curvature_times(z, residual(z, t))


# Each loss beside its derivative in z.
LOSSES = {
    "cross_entropy": (cross_entropy, residual),
    "squared_error": (squared_error, squared_error_slope),
}


def targets(y: Shaped[Array, "n *K"], z: Float[Array, "k n"]) -> Float[Array, "k n"]:
    """Class indices, probabilities of class 1, or shares per class, in the shape of `z`.

    An invalid label gives NaN, since compiled code cannot raise.
    """
    (k, n), n_classes = z.shape, max(len(z), 2)
    if y.shape not in ((n,), (n, 1), (n, n_classes)):
        raise ValueError(f"y must have shape ({n},) or ({n}, {n_classes}), not {y.shape}.")
    y = y.astype(jnp.promote_types(z.dtype, jnp.float32)).reshape(n, -1).T
    if len(y) > 1:
        valid = jnp.all(y >= 0, axis=0) & (jnp.abs(y.sum(axis=0) - 1) <= LABEL_SUM_TOLERANCE)
        return jnp.where(valid, y[-k:] / y.sum(axis=0), jnp.nan).astype(z.dtype)
    valid = (y >= 0) & (y <= n_classes - 1)
    if n_classes == 2:
        return jnp.where(valid, class_shares(y)[-k:], jnp.nan).astype(z.dtype)
    one_hot = (y == jnp.arange(k)[:, None]).astype(z.dtype)
    return jnp.where(valid & (y == jnp.floor(y)), one_hot, jnp.nan)
