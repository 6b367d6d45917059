"""The user's functions as steps, fallbacks and responses, and their calls to upstreams."""
