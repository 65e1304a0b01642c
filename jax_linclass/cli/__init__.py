"""The `jax-linclass` command."""
