"""What an edit to a cache, or to what a response tells caches, means, for `gateway diff`."""

import re
from collections.abc import Iterator

from gateway.core.changes import Change, Edit

_SHARED = re.compile(r"public|max-?age|immutable|\{\{", re.IGNORECASE)
_KEPT_APART = re.compile(r"private|no-store|no-cache", re.IGNORECASE)


def cache_changes(edit: Edit) -> Iterator[Change]:
    yield from _of_tags(edit)
    match edit.keys:
        case ("cache",) if edit.new is not None:
            # A proxy passes on credentials, so whose response it is depends on the upstream.
            if edit.new["per_user"] or any(map(edit.after.get, ("auth", "require", "forward_headers", "proxy"))):
                yield edit.change("security", "now_cacheable", "responses that may be private are kept and reused")
        case ("cache", "per_user") if edit.new:
            yield edit.change("security", "now_cacheable", "private responses are kept and reused")
        case ("cache", "ignore_headers") if edit.added:
            yield edit.change("security", "now_cacheable", "callers who differ in these get each other's responses")
        case ("cache",) | ("cache", "stale_if_error") | ("compose", _, "stale"):
            was = edit.old["stale_if_error"] if edit.keys == ("cache",) else edit.old
            if (edit.new or 0) < (was or 0):
                yield edit.change("resilience", "fallback_removed", "it covers less of an outage")
        case ("compose", *_) | ("proxy", "request_headers", *_):
            return
        case (*_, "headers" | "set", "cache-control" | "cdn-cache-control" | "surrogate-control" | "expires" | "vary"):
            yield from _of_header(edit)
        case ("proxy", "response_headers", "remove") if edit.added & {"cache-control", "vary"}:
            yield edit.change("security", "now_cacheable", "caches may share private responses")


def _of_tags(edit: Edit) -> Iterator[Change]:
    """A tag that is rewritten is as good as removed, unless the other side follows."""
    match edit.keys:
        case ("purge",) | ("cache", "tags") | ("compose", _, "cache", "tags"):
            if any(tag not in (edit.new or ()) for tag in edit.old or ()):
                yield edit.change("writes", "purge_removed", "a client may not read its own write")


def _of_header(edit: Edit) -> Iterator[Change]:
    old, new = (str(each.value) if each else "" for each in (edit.old, edit.new))
    if edit.keys[-1] == "vary":
        is_looser = set(re.findall(r"[\w*-]+", old.lower())) - set(re.findall(r"[\w*-]+", new.lower()))
    else:
        lost = set(_KEPT_APART.findall(old.lower())) - set(_KEPT_APART.findall(new.lower()))
        gained = set(_SHARED.findall(new.lower())) - set(_SHARED.findall(old.lower()))
        is_looser = lost or (set() if _KEPT_APART.search(new) else gained)
    if is_looser or (edit.keys[-1] == "expires" and not old):
        yield edit.change("security", "now_cacheable", "caches may keep or share private responses")
