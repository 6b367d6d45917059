"""State shared between processes: the Redis client, rate limits, admin commands and reports."""
