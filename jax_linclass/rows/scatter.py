"""Adding many rows into a few places, with the same result on every run."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jax_linclass.runtime.profile import device_profile


def added_at(
    total: Float[Array, "size k"],
    places: Int[Array, " m"],
    terms: Float[Array, "m k"],
    ascending: bool,
) -> Float[Array, "size k"]:
    """`total.at[places].add(terms)`, for places that are in bounds.

    On a GPU, terms for one place would queue for it, slowly, and be added in a different order
    each time. So there each run of equal places is added up first.
    """
    if device_profile().has_quick_scatter:
        return total.at[places].add(
            terms,
            indices_are_sorted=ascending,
            mode="promise_in_bounds",
            wrap_negative_indices=False,
        )
    if not ascending:
        order = jnp.argsort(places)
        places, terms = places[order], terms.at[order].get(unique_indices=True)
    index = jnp.arange(len(places))

    def double_reach(step: Array, sums: Array) -> Array:
        """Each sum so far covers 2**step terms of its run, and then covers twice as many."""
        reach = 1 << step
        in_run = (index >= reach) & (jnp.roll(places, reach) == places)
        return sums + jnp.where(in_run[:, None], jnp.roll(sums, reach, axis=0), 0)

    sums = jax.lax.fori_loop(0, (len(places) - 1).bit_length(), double_reach, terms)
    ends_a_run = places != jnp.append(places[1:], -1)
    places = jnp.where(ends_a_run, places, len(total) + index)
    return total.at[places].add(sums, unique_indices=True, mode="drop")
