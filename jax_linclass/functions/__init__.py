"""The core's functions on any input, under one layer of checking."""
