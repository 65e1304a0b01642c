"""The fit under jit, vmap and grad."""
