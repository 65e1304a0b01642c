"""The optimum: one preconditioned quasi-Newton solver for every kind of storage."""
