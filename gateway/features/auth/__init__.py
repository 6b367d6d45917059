"""Authentication before any upstream is called.

`credentials` finds the token in a request, `tokens` turns it into claims, and `access` checks those claims.
`api_keys` turns an API key into claims.
"""
