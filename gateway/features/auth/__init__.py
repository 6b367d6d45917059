"""`auth`: bearer tokens and API keys, checked before any upstream is called."""
