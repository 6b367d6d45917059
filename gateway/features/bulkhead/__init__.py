"""`bulkhead`: caps the calls in flight."""
