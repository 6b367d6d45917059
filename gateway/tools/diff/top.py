"""What an edit to the top level means, for the keys that belong to no layer."""

from collections.abc import Iterator
from ipaddress import ip_network

from gateway.core.changes import Change, Edit, listed
from gateway.core.types import is_loopback

_SIZES = ("url", "headers", "body", "file", "form_parts", "websocket_message")
_BOUNDS_ON_CLIENTS = (*_SIZES, "header_timeout", "body_idle")


def top_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("trusted_proxies",):
            old = [ip_network(each) for each in edit.old or ()]
            if wider := [new for new in edit.added if not any(_holds(each, new) for each in old)]:
                detail = f"now believes the X-Forwarded headers of {listed(wider)}, who can then pose as any client"
                yield Change("security", "proxy_trusted", detail)
            else:
                yield edit.change("breaking", "guard_tightened", "clients behind a proxy may count as one")
        case ("admin",) if edit.new is None:
            yield edit.change("resilience", "admin_changed", "its health checks and metrics are gone")
        case ("admin",) | ("admin", "token" | "listen"):
            yield edit.change("security", "admin_changed", "others may be able to steer it")
        case ("listen",):
            was, now = (is_loopback(str(each).rpartition(":")[0].strip("[]")) for each in (edit.old, edit.new))
            yield edit.change("security" if was and not now else "breaking", "listen_changed")
        case ("tls",) if edit.new is None:
            yield edit.change("security", "tls_loosened", "clients' traffic is not encrypted")
        case ("tls",):
            yield edit.change("breaking", "listen_changed", "plain HTTP is refused")
        case ("openapi" | "server_timing",) if edit.new:
            yield edit.change("security", "shows_more", "clients learn more of what is behind it")
        case ("openapi",):
            yield edit.change("breaking", "route_removed", "/openapi.json and /docs are gone")
        case ("access_log",) if not edit.new:
            yield edit.change("security", "log_removed", "requests leave no record")
        case ("redis" | "redis_may_evict" | "store" | "store_key",):
            yield edit.change("writes", "store_changed", "records of writes may be lost, or not shared")
        case ("cache_redis",) if edit.new is None and not edit.after.get("redis"):
            yield edit.change("writes", "purge_removed", "a purge reaches no other replica")
        case ("limits", key) if key in _BOUNDS_ON_CLIENTS:
            is_wider = edit.new is None or (edit.old is not None and edit.new > edit.old)
            yield from edit.guard(is_wider, not is_wider, "requests")
        case ("limits", "part" | "response") if edit.new < edit.old:
            yield edit.change("breaking", "limit_lowered", "large responses fail")
        case ("limits", "queue_delay" | "worker_timeout") if edit.new is None:
            yield edit.change("resilience", "protection_removed")
        case ("limits", "connections" | "buffers" | "spool" | "stale" | "drain") if edit.new < edit.old:
            yield edit.change("resilience", "limit_lowered")


def _holds(network: object, other: str) -> bool:
    wide, narrow = ip_network(str(network)), ip_network(other)
    return narrow[0] in wide and narrow[-1] in wide
