"""A route's `cache`, and a step's `cache` and `stale`. They are shared caches in the terms of RFC 9111."""
