"""A random order of rows, without the sorting that would take a third of an epoch on a CPU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

ROUNDS = 32


def shuffle(key: PRNGKeyArray, n_rows: int) -> Int[Array, " n"]:
    """The swap-or-not shuffle: each round pairs all places up, and a coin decides each swap."""

    def swap_or_not(places: Array, draws: Array) -> tuple[Array, None]:
        pivot = draws[0] % n_rows
        partners = jnp.where(places <= pivot, pivot - places, pivot + n_rows - places)
        coin = jnp.maximum(places, partners) ^ draws[1]  # the same for both of a pair
        for factor in (0x2C1B3C6D, 0x297A2D39):
            coin = (coin ^ (coin >> 15)) * factor
        return jnp.where(coin >> 31, partners, places), None

    draws = jax.random.bits(key, (ROUNDS, 2), jnp.uint32)
    return jax.lax.scan(swap_or_not, jnp.arange(n_rows, dtype=jnp.uint32), draws)[0].astype(
        jnp.int32
    )
