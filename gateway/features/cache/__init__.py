"""A route's cache, which is a shared cache in the terms of RFC 9111."""
