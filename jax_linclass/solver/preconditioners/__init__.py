"""Approximate inverses of the Hessian, and the rule that says which to build, and when."""
