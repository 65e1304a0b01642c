"""Descent on users' data: checked, sharded, streamed and checkpointed."""
