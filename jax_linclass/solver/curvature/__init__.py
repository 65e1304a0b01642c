"""The kinds of curvature. Each owns its measure, its inverse, its L1 step and its cost."""
