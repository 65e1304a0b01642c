"""`fit`: from checked rows to a proved optimum. docs/architecture.md follows it through."""
