"""From the columns of a table to x and y."""
