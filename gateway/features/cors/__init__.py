"""`cors`: pages on other origins."""
