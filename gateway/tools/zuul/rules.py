"""Zuul's ignored patterns and routes, in the order in which it tried them."""

from collections.abc import Iterator
from dataclasses import dataclass

from gateway.tools.zuul.entries import Entry
from gateway.tools.zuul.settings import Settings
from gateway.tools.zuul.shapes import AntPattern, is_literal, parse_ant, segments

_FIELDS = {
    "id",
    "path",
    "url",
    "serviceid",
    "location",
    "stripprefix",
    "retryable",
    "sensitiveheaders",
    "customsensitiveheaders",
}


@dataclass(frozen=True, eq=False)
class Rule:
    entry: Entry
    """The entry that holds its pattern, or else its first entry."""
    pattern: AntPattern
    id: str | None = None
    """The route's id. An ignored pattern has none."""
    dropped: frozenset[int] = frozenset()
    """The positions of the path segments that are stripped before forwarding."""
    short: bool = False
    """Whether it is written as `zuul.routes.<id>=<path>`."""

    @property
    def ignores(self) -> bool:
        return self.id is None

    @property
    def name(self) -> str:
        return self.entry.name if self.id is None else f"zuul.routes.{self.id}"

    def names(self, *fields: str) -> list[str]:
        """The full keys of these route fields. Empty for a short-form route, whose other fields Spring ignores."""
        return [] if self.short else [f"zuul.routes[{self.id}].{field}" for field in fields]


@dataclass(frozen=True)
class _Base:
    """The context path and prefix that precede every route's path."""

    context: list[str]
    prefix: list[str]
    strips: bool


def read_rules(settings: Settings) -> list[Rule]:
    context = _plain_path(settings, "server.servlet.context-path", "server.context-path")
    prefix = _plain_path(settings, "zuul.prefix")
    # Zuul looks for the prefix as it is written, so it never strips one that has no leading slash.
    strips = settings.flag("zuul.stripPrefix", default=True) and prefix.startswith("/")
    base = _Base(segments(context), segments(prefix), strips)
    return [*_ignored(settings, base), *_routes(settings, base)]


def leave_out(settings: Settings, rule: Rule, message: str, *, exposes: bool = False) -> None:
    """Add a note that a rule was not imported, listing all of its keys."""
    entries = [rule.entry] if rule.ignores else settings.under(f"zuul.routes[{rule.id}]")
    settings.mark_read(*entries)
    settings.add_note(
        rule.entry.note(message, exposes=exposes)._replace(key=", ".join(entry.name for entry in entries))
    )


def _plain_path(settings: Settings, *names: str) -> str:
    if (entry := settings.find(*names)) is None:
        return ""
    if not all(map(is_literal, segments(path := settings.value(entry)))):
        raise entry.error("expected a path with no wildcard")
    return path


def _ignored(settings: Settings, base: _Base) -> Iterator[Rule]:
    for entry, pattern in settings.items(settings.listed("zuul.ignoredPatterns")):
        if pattern.startswith("/"):
            yield Rule(entry, parse_ant("/".join(["", *base.context]) + pattern))
        else:
            settings.add_note(
                entry.note("a pattern that does not start with / matched nothing in Zuul, so it is left out")
            )


def _routes(settings: Settings, base: _Base) -> list[Rule]:
    firsts: dict[str, Entry] = {}
    for entry in settings.under("zuul.routes"):
        if (len(entry.key) == 3 and entry.value) or _FIELDS.intersection(entry.key[3:4]):
            firsts.setdefault(entry.key[2], entry)
    by_path: dict[str, Rule] = {}
    for id, first in firsts.items():
        path, rule = _route(settings, base, id, first)
        if path in by_path:
            leave_out(settings, by_path[path], f"left out, since Zuul replaced it with {rule.name}, of the same path")
        by_path[path] = rule
    return [by_path[path] for path in sorted(by_path, key=lambda path: path == "/**")]


def _route(settings: Settings, base: _Base, id: str, first: Entry) -> tuple[str, Rule]:
    first.require_text()
    name = f"zuul.routes[{id}]"
    if short := settings.find(name):
        entry, path, strips = short, settings.value(short), True
        for other in settings.under(name):
            if other is not short:
                settings.mark_read(other)
                settings.add_note(
                    other.note(f"left out, since Spring reads nothing beside the short form {short.name}")
                )
    else:
        entry = settings.find(f"{name}.path") or first
        path = settings.string(f"{name}.path") or f"/{id}/**"
        strips = settings.flag(f"{name}.stripPrefix", default=True)
        settings.find(f"{name}.id")
    whole = "/".join(["", *base.context, *base.prefix, path.removeprefix("/")])
    own = segments(path.partition("*")[0]) if strips and "*" in path else []
    if not all(map(is_literal, own)):
        own = []
        if parse_ant(whole).exact:
            message = "Zuul could not strip a prefix with a {variable} and failed; the gateway forwards it unstripped"
            settings.add_note(entry.note(message, exposes=True))
    start = len(base.context) + len(base.prefix)
    dropped = {*range(start if base.strips else len(base.context)), *range(start, start + len(own))}
    kept, stripped = "/".join(["", *base.prefix]), "/".join(["", *own])
    if not base.strips and (kept + stripped).replace(stripped, "", 1) != kept:
        settings.add_note(
            entry.note("Zuul cut this route's prefix out of zuul.prefix; the gateway cuts the route's own")
        )
    return path, Rule(entry, parse_ant(whole), id, frozenset(dropped), short is not None)
