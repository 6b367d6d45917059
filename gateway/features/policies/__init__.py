"""`policies`: the user's own policies."""
