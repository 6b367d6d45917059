"""`timeout` for one attempt, and `deadline` for a whole request."""
