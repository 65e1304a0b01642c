"""The `jax-linclass` command. Each imports what it needs when it runs, so that help is instant."""
