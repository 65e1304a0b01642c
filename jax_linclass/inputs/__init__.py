"""Validation of what users pass, done once."""
