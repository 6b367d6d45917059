"""The ratios that the benchmark reports, and their targets."""

from typing import NamedTuple


class Ratio(NamedTuple):
    title: str
    run: str
    against: str
    must: float | None = None
    aim: float | None = None
    field: str = "rate"
    """A rate must be at least its target, and any other figure at most."""


RATIOS = {
    "node": [
        Ratio("A page: a token, three parts, filters, a sort and gzip, against Node", "page", "Node page", 1.2, 2),
        Ratio("Pick 3 fields from two lists of 80, against Node", "pick, no log", "Node pick", 1.6, 2.5),
        Ratio("Merge two 20 KB parts, against Node", "merge, no log", "Node merge", 3, 4),
        Ratio("Merge two small parts, against Node", "two calls", "Node two calls", 1, 1.2),
        Ratio("Size of the compressed page, against Node's", "page", "Node page", 1.15, None, "body_bytes"),
    ],
    "records": [
        Ratio("CPU time for a page of 800 records, against 80", "page, 800", "page", 10, None, "cpu_us"),
        Ratio("CPU time for a page of 8,000 records, against 800", "page, 8,000", "page, 800", 10, None, "cpu_us"),
    ],
    "merge": [Ratio("Merge two 20 KB parts, against nginx with njs", "merge", "nginx merge", 3, 5)],
    "pick": [Ratio("Pick 3 fields from two lists of 80, against nginx with njs", "pick", "nginx pick", 1.5, 3)],
    "join": [Ratio("Join a list of 80 to a batch of 80, against nginx with njs", "join", "nginx join", 1, 2)],
    "sizes": [
        Ratio("CPU time for 200 KB parts, against 20 KB", "merge, 200 KB", "merge", 10, None, "cpu_us"),
        Ratio("CPU time for 2 MB parts, against 200 KB", "merge, 2 MB", "merge, 200 KB", 10, None, "cpu_us"),
        Ratio("Memory added by 2 MB parts, against 200 KB", "merge, 2 MB", "merge, 200 KB", 10, None, "added_mib"),
    ],
    "log": [Ratio("Proxy with the access log, against none", "proxy, logged", "proxy", 0.85, 0.92)],
    "small": [
        Ratio("Small bodies: proxy, against Caddy's", "proxy", "Caddy proxy", 1.3, 1.6),
        Ratio("Small bodies: two calls, against Caddy's proxy", "two calls", "Caddy proxy", 0.7, 0.9),
        Ratio("Small bodies: proxy, against nginx's", "proxy", "nginx proxy"),
        Ratio("Small bodies: two calls, against nginx with njs", "two calls", "nginx two calls"),
    ],
    "checkout": [
        Ratio("Two writes with a key on SQLite, against no store", "checkout", "checkout, no store", 0.33, 0.5)
    ],
    "login": [Ratio("Proxy with a login, against an RS256 bearer token", "proxy, login", "proxy, bearer", 0.85)],
    "cache": [
        Ratio("A hit in memory with tags and Redis, against one with neither", "hit, tags", "hit"),
        Ratio("A hit in Redis, against one in memory", "hit in Redis", "hit"),
    ],
    "connections": [Ratio("Proxy with 1,000 connections, against 50", "proxy, 1,000 connections", "proxy", 0.7)],
    "latency": [
        Ratio("p99 at half of Caddy's top rate, against Caddy's", "paced proxy", "Caddy paced proxy", 1.5, 1, "p99_ms")
    ],
}
"""By the name that `--rows` takes."""
