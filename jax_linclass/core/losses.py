"""The mathematics of one row, as functions of its logits `z` and its target `t`.

Logistic regression has one logit (k = 1) and softmax regression one per class (k = K). Descent,
the solver and the standard errors all take their formulas from here.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

Row = Float[Array, "k"]
Scalar = Float[Array, ""]

# Soft labels are often rounded, as in (0.33, 0.33, 0.33).
LABEL_SUM_TOLERANCE = 0.015


def n_logits(n_classes: int) -> int:
    """Two classes need only one logit."""
    return 1 if n_classes == 2 else n_classes


def class_logits(z: Float[Array, "*n k"]) -> Float[Array, "*n K"]:
    """One logit per class. In logistic regression, that of class 0 is zero."""
    return jnp.concatenate([jnp.zeros_like(z), z], axis=-1) if z.shape[-1] == 1 else z


def class_shares(t: Float[Array, "*n k"]) -> Float[Array, "*n K"]:
    """One share per class. In logistic regression, class 0 has what class 1 leaves."""
    return jnp.concatenate([1 - t, t], axis=-1) if t.shape[-1] == 1 else t


def decision(z: Float[Array, "*n k"]) -> Shaped[Array, "*n"]:
    """Class 1 where z >= 0, or the first of the largest logits."""
    return (z[..., 0] >= 0).astype(int) if z.shape[-1] == 1 else jnp.argmax(z, axis=-1)


def probability(z: Row) -> Row:
    """p = sigmoid(z), of class 1, or p = softmax(z)."""
    return jax.nn.sigmoid(z) if z.size == 1 else jax.nn.softmax(z)


def cross_entropy(z: Row, t: Row) -> Scalar:
    """-sum(t log p), computed from the logits so that it stays finite when p rounds to 0."""
    if z.size == 1:
        return jnp.sum(t * jax.nn.softplus(-z) + (1 - t) * jax.nn.softplus(z))
    return -jnp.sum(t * jax.nn.log_softmax(z))


def residual(z: Row, t: Row) -> Row:
    """p - t, the derivative of the cross-entropy in z."""
    return probability(z) - t


def curvature(z: Row) -> Row:
    """p (1 - p), the diagonal of the cross-entropy's second derivative in z."""
    p = probability(z)
    return p * (probability(-z) if z.size == 1 else 1 - p)


def curvature_times(z: Row, v: Row) -> Row:
    """(diag(p) - p p') v, the whole second derivative times v. It is also dp/dz times v."""
    if z.size == 1:
        return curvature(z) * v
    p = probability(z)
    return p * (v - jnp.sum(p * v))


def squared_error(z: Row, t: Row) -> Scalar:
    """sum((p - t)^2), which is not convex in z."""
    return jnp.sum(residual(z, t) ** 2)


def squared_error_slope(z: Row, t: Row) -> Row:
    """2 (dp/dz) (p - t), by the chain rule."""
    return 2 * curvature_times(z, residual(z, t))


# Each loss beside its derivative in z.
LOSSES = {
    "cross_entropy": (cross_entropy, residual),
    "squared_error": (squared_error, squared_error_slope),
}


def target(label: Shaped[Array, "*K"], z: Row) -> Row:
    """A class index, a probability of class 1, or a share per class, in the shape of `z`.

    An invalid label gives NaN, since compiled code cannot raise.
    """
    n_classes = max(z.size, 2)
    label = label.astype(z.dtype)
    if label.size == 1:
        valid = (label >= 0) & (label <= n_classes - 1)
        if n_classes == 2:
            return jnp.where(valid, class_shares(label.reshape(1))[-z.size :], jnp.nan)
        valid &= label == jnp.round(label)
        return jnp.where(valid, (label == jnp.arange(n_classes)).astype(z.dtype), jnp.nan)
    if label.shape != (n_classes,):
        raise ValueError(f"y has {label.size} columns, but the model has {n_classes} classes.")
    valid = jnp.all(label >= 0) & (jnp.abs(label.sum() - 1) <= LABEL_SUM_TOLERANCE)
    return jnp.where(valid, label[-z.size :] / label.sum(), jnp.nan)
