"""Epochs of the core's step on checked input: resident, sharded or streamed, with checkpoints."""
