"""Reports the Zuul behaviour that the imported configuration lacks."""

from collections.abc import Collection, Mapping, Sequence

from gateway.tools.zuul.addresses import uses_eureka
from gateway.tools.zuul.entries import Entry, Note, canonical
from gateway.tools.zuul.rules import Rule, leave_out
from gateway.tools.zuul.settings import Settings
from gateway.tools.zuul.shapes import PathShape

_ZUUL_PREFIXES = {"zuul", "ribbon", "hystrix"}
_UNGUARDED = "not carried over, so the gateway lets in whom Spring Security kept out; see `auth`"
_ELSEWHERE = "keys from there are not read; save them in a file, and name that too"
_MOVED = "not carried over, so the routes are not below this path"
# Spring keys that affect routing: the key prefix, the note, and whether dropping them is a security risk.
_SPRING = (
    ("server.ssl", "not carried over, so the gateway speaks plain HTTP; see `tls`", True),
    ("security", _UNGUARDED, True),
    ("spring.security", _UNGUARDED, True),
    ("spring.config.import", _ELSEWHERE, False),
    ("spring.cloud.config.uri", _ELSEWHERE, False),
    ("spring.cloud.consul", "not carried over: services are found through Eureka or a list", False),
    ("spring.mvc.servlet.path", _MOVED, False),
    ("server.servlet.path", _MOVED, False),
    ("server.servlet-path", _MOVED, False),
    ("eureka.client.serviceUrl", "not carried over: no imported route looks a service up there", False),
)


def is_zuul_key(entry: Entry) -> bool:
    return bool(_ZUUL_PREFIXES.intersection(entry.key[:1])) or "ribbon" in entry.key[1:-1]


def report_rules(
    settings: Settings, rules: Sequence[Rule], owners: Mapping[PathShape, Rule], proxied: Collection[PathShape]
) -> None:
    for at, rule in enumerate(rules):
        if not rule.pattern.exact:
            later = {shape: owners[shape] for shape in proxied if owners[shape] in rules[at + 1 :]}
            _report_pattern(settings, rule, later)
        elif not rule.ignores and rule not in owners.values():
            shape = rule.pattern.shapes[0]
            first = next(r for r in rules if r.pattern.exact and any(s.covers(shape) for s in r.pattern.shapes))
            leave_out(settings, rule, f"left out, since {first.name} came first in Zuul and took all of its requests")


def _report_pattern(settings: Settings, rule: Rule, later: Mapping[PathShape, Rule]) -> None:
    takers = {taker.name: None for shape, taker in later.items() if any(map(shape.intersect, rule.pattern.shapes))}
    message = "left out, since a path of ours has * only as a whole segment, ** only at the end, and no ? or regex"
    if takers:
        what = "requests that Zuul refused" if rule.ignores else "its requests"
        message += f"; {what} can now pass through {', '.join(takers)}"
    leave_out(settings, rule, message, exposes=bool(takers))


def report_discovered(settings: Settings) -> None:
    ignored = [name for _, name in settings.items(settings.listed("zuul.ignoredServices"))]
    if uses_eureka(settings) and "*" not in ignored:
        message = (
            "if Zuul had a registry, it also sent /<service>/** to each service there that this key does not cover; "
            "the files cannot say which, so add the routes that clients use"
        )
        settings.add_note(Note(message, "zuul.ignoredServices"))


def report_unread(settings: Settings) -> None:
    for entry in settings.unread():
        if is_zuul_key(entry):
            settings.add_note(
                entry.note("not carried over: the gateway has no such setting, or no imported route uses it")
            )
    for name, message, exposes in _SPRING:
        start = canonical(name)
        found = [entry for entry in settings.unread() if entry.key[: len(start)] == start]
        if found:
            settings.add_note(found[0].note(message, exposes=exposes)._replace(key=", ".join(e.name for e in found)))
