"""A route that is added in Python may have several guards, and a request counts once toward a limit that they share."""

from collections.abc import Hashable

from gateway.http.context import Slot

COUNTED = Slot[set[Hashable]]()
"""The buckets that the request has taken from. A configured route has none."""
