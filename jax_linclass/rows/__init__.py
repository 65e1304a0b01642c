"""Rows as the solver sees them: dense or sparse, and resident, sharded or streamed."""
