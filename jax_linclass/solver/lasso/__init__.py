"""The method under an L1 penalty: damped proximal Newton on a working set of single weights."""
