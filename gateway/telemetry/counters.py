"""The metrics that a layer declares."""

from collections.abc import Mapping
from typing import NamedTuple


class Counter(NamedTuple):
    """Its first label names the route that it is kept for, if it is `route`, and otherwise the upstream."""

    name: str
    help: str
    labels: tuple[str, ...]
    shown_as: str = ""
    """Its name among the recent figures of the admin API, if it has one there."""

    def key(self, *values: str) -> str:
        """Its name among a route's or an upstream's counts, given the values of the other labels."""
        return "\t".join((self.name, *values))

    def read(self, counts: Mapping[str, int]) -> dict[tuple[str, ...], int]:
        """Its counts, by the values of the other labels."""
        return {tuple(key.split("\t")[1:]): n for key, n in counts.items() if key.partition("\t")[0] == self.name}


class Gauge(NamedTuple):
    """A figure of the whole process."""

    name: str
    help: str
