"""What an optimum says about the data: standard errors, summaries and influence."""
