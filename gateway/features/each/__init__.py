"""`each` and `batch`: a step over a list."""
