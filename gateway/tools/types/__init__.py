"""Infers the type of each composed response from its upstreams' types, and finds mistakes on the way."""
