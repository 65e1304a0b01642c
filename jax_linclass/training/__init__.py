"""The core's descent on checked input: resident, sharded or streamed, with checkpoints."""
