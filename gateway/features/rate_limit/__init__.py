"""`rate_limit`: token buckets."""
