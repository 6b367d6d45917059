"""`require`: conditions that a request must meet."""
