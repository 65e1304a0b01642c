"""`python -m jax_linclass` is the `jax-linclass` command."""

from jax_linclass.cli.main import main

main()
