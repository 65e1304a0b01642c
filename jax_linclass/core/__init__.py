"""The textbook: model, losses, gradients and descent. It imports only JAX and optax."""
