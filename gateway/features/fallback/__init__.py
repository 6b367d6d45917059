"""What stands in for a failure: `fallback`, `tolerate`, `secondary` and `wait`."""
