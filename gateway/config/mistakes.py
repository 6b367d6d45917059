"""Refuses settings that are valid one by one, and would be ignored or misread. Many are habits from other gateways."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

from pydantic import BaseModel

from gateway.config.document import Document, Keys, Origin, Problem, texts_in
from gateway.core.types import BARE_VARIABLE, duration_text
from gateway.http.messages import SAFE
from gateway.model.plan import Plan
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.model.upstream import UpstreamConfig

Mistakes: TypeAlias = Iterator[tuple[Keys, str]]

_NGINX_VARIABLE = r"\$(host|scheme|uri|args|(remote|request|server|http|proxy|arg|cookie|upstream)_\w+)\b"
_VARIABLE = re.compile(rf"{_NGINX_VARIABLE}|{BARE_VARIABLE}\b|/\$\d\b")
_TEMPLATE = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_SENT_AS_TEXT = frozenset({"headers", "set", "rewrite", "path", "query", "form", "params"})
_NOT_SENT_AS_TEXT = frozenset({"body", "response", "request", "schema", "with", "pick"})


def mistakes(plan: Plan, document: Document) -> Iterator[Problem]:
    found = [*_misread(plan), *_literal_variables(document), *_ignored_everywhere(plan, document)]
    return (document.problem(*each) for each in found)


def _ignored_everywhere(plan: Plan, document: Document) -> Mistakes:
    """A default may do nothing for some of those that it reaches, as `tls` does for an http upstream."""
    found = list(_ignored(plan.config, document))
    reached = Counter(document.origins.values())
    wasted: Counter[Origin | None] = Counter(document.origins.get(keys) for keys in {keys[:3] for keys, _ in found})
    for keys, message in found:
        if (origin := document.origins.get(keys[:3])) is None or wasted[origin] == reached[origin]:
            yield keys, message


def _ignored(config: Config, document: Document) -> Mistakes:
    callers, varying = _callers(config), {keys[1:3] for keys in document.substituted}
    for name, upstream in config.upstreams.items():
        calls = callers.get(name, [])
        own = (timeout for _, timeout in calls if timeout)
        longest = max([upstream.timeout, *own]) if upstream.timeout else None
        found = [*_without_partner(upstream), *_unused_tls(upstream, (name, "urls") in varying), *_outdone(upstream)]
        if longest:
            found += _past_timeout(upstream, longest, bool(varying & {(name, "timeout"), (name, "connect_timeout")}))
        if (upstream.sticky or "").startswith("claim:") and calls and not any(route.auth for route, _ in calls):
            found.append((("sticky",), "no route that calls this has claims; give one `auth`, or use cookie:NAME"))
        yield from ((("upstreams", name, *keys), message) for keys, message in found)
    for index, route in enumerate(config.routes):
        if route.cache and route.allowed and "HEAD" not in route.allowed:
            yield ("routes", index, "cache"), "only a GET is cached; add GET to `methods`, or remove `cache`"
        covers_nothing = route.fallback and not (route.fallback.methods or route.fallback.upstream or route.only_reads)
        if covers_nothing and SAFE.isdisjoint(route.allowed or SAFE):
            message = "a fallback covers only reads, since it would hide that a write failed"
            yield ("routes", index, "fallback"), f"{message}; name the writes in its `methods`, or remove it"


def _callers(config: Config) -> dict[str, list[tuple[RouteConfig, float | None]]]:
    """For each upstream, the routes that may call it, each with the timeout that it puts in place of the upstream's."""
    found: dict[str, list[tuple[RouteConfig, float | None]]] = {}
    for route in config.routes:
        calls: list[tuple[str | None, float | None]] = []
        if route.proxy:
            names = route.proxy.upstream, route.fallback.upstream if route.fallback else None
            calls += [(name, route.proxy.timeout) for name in names]
        for step in (route.compose or {}).values():
            callable_ = config.upstreams if step.python else (step.upstream, step.secondary)
            calls += [(name, step.timeout) for name in callable_]
        for name, timeout in calls:
            for each in (name, *(config.upstreams[name].split or ())) if name else ():
                found.setdefault(each, []).append((route, timeout))
    return found


def _is_changed(section: BaseModel, key: str) -> bool:
    """A key that repeats its default is no mistake."""
    return key in section.model_fields_set and getattr(section, key) != getattr(type(section)(), key)


def _without_partner(upstream: UpstreamConfig) -> Mistakes:
    """A partner that is turned off by name, as a variable may do, is no mistake."""
    for section, key, partner in (
        ("bulkhead", "max_wait", "max_queue"),
        ("bulkhead", "min_concurrent", "adaptive"),
        ("breaker", "slow_rate", "slow_call"),
    ):
        settings = getattr(upstream, section)
        if settings and _is_changed(settings, key) and partner not in settings.model_fields_set:
            yield (section, key), f"this does nothing without `{partner}`; set `{partner}`, or remove it"
    breaker = upstream.breaker
    if breaker and breaker.consecutive_failures and not (breaker.failure_rate or breaker.slow_call):
        for key in ("min_calls", "window")[: 1 if breaker.failures else 2]:
            if _is_changed(breaker, key):
                yield ("breaker", key), "`consecutive_failures` does not use this; set `failure_rate`, or remove it"
    if upstream.discovery and upstream.discovery.type == "dns" and upstream.discovery.service:
        yield ("discovery", "service"), "DNS discovery looks up the hosts in `urls`; put the name there"


def _outdone(upstream: UpstreamConfig) -> Mistakes:
    retry, bulkhead = upstream.retry, upstream.bulkhead
    if retry and "delay" in retry.model_fields_set and retry.delay > retry.max_delay:
        yield ("retry", "delay"), f"every wait is cut to `max_delay`, {duration_text(retry.max_delay)}; raise that"
    if bulkhead and _is_changed(bulkhead, "min_concurrent") and bulkhead.min_concurrent > bulkhead.max_concurrent:
        yield ("bulkhead", "min_concurrent"), "this is above `max_concurrent`; lower it, or raise that"


def _past_timeout(upstream: UpstreamConfig, timeout: float, varies: bool) -> Mistakes:
    """`varies` if a variable gives a timeout. One stage may then tighten it, and leave the other as a looser bound."""
    ends = f"an attempt ends after {duration_text(timeout)}"
    remedy = "set it lower, or raise `timeout`"
    if upstream.hedge and upstream.hedge.delay >= timeout:
        yield ("hedge", "delay"), f"{ends}, so no hedge would be sent; {remedy}"
    if upstream.breaker and (upstream.breaker.slow_call or 0) > timeout:
        yield ("breaker", "slow_call"), f"{ends}, so no call would count as slow; {remedy}"
    is_set = "connect_timeout" in upstream.model_fields_set
    if is_set and upstream.connect_timeout > timeout and not varies:
        yield ("connect_timeout",), f"{ends}, connecting included; {remedy}"


def _unused_tls(upstream: UpstreamConfig, urls_vary: bool) -> Mistakes:
    """A registry may list https instances. `verify: false` promises nothing, so it may wait for a stage with https."""
    tls = upstream.tls
    if upstream.registry or any(entry.url.lower().startswith("https:") for entry in upstream.urls):
        return
    for_tokens = upstream.oauth2 and upstream.oauth2.token_url.lower().startswith("https:")
    protects = tls.ca or tls.cert or (tls.verify and "verify" in tls.model_fields_set)
    if tls.server_name or (not for_tokens and (protects or not (tls.verify or urls_vary))):
        yield ("tls",), "the URLs are http, so calls would not be encrypted; write https:// in `urls`, or remove `tls`"


def _misread(plan: Plan) -> Mistakes:
    for index, route in enumerate(plan.config.routes):
        found = (*_unpicked_fields(plan, route), *_redirects_to_nowhere(route))
        yield from ((("routes", index, *keys), message) for keys, message in found)


def _redirects_to_nowhere(route: RouteConfig) -> Mistakes:
    for keys, answer in ((("respond",), route.respond), (("fallback",), route.fallback), ((), route)):
        is_redirect = answer and answer.status in (301, 302, 303, 307, 308)
        if answer and is_redirect and "location" not in map(str.lower, answer.headers):
            yield (*keys, "status"), "this redirect leads nowhere; set Location in `headers`"


def _unpicked_fields(plan: Plan, route: RouteConfig) -> Mistakes:
    """Such a field is null whatever the upstream says. `check` follows the reads that are less plain."""
    picking = {
        name: step
        for name, step in (route.compose or {}).items()
        if step.pick and step.each is None and isinstance(step.fallback, dict | None)
    }
    for keys, reads in plan.facts(route).templates.items() if picking else ():
        for _, name, field, *_ in sorted(read for read in reads if read[:1] == ("steps",) and len(read) > 2):
            step = picking.get(name)
            if step is None or field in (step.pick or ()) or field in (step.fallback or ()):
                continue
            names = {each for code in ("unpicked_field", "defaulted_field") for each in (code, f"{code}:{field}")}
            if names.isdisjoint(route.accept):
                yield keys, f"the `pick` of {name} leaves out {field!r}, so it would be null; add it to `pick`"


def _literal_variables(document: Document) -> Mistakes:
    """A body is left alone, since GraphQL has variables of this form. So is a variable's own value."""
    for keys, text in texts_in(document.data):
        if "$" not in text or keys[0] not in ("upstreams", "routes"):
            continue
        inner = keys[4:] if keys[2:3] == ("compose",) else keys[2:]
        kind = next((key for key in inner if key in _SENT_AS_TEXT or key in _NOT_SENT_AS_TEXT), None)
        written = document.substituted[keys].fixed if keys in document.substituted else text
        if kind in _SENT_AS_TEXT and _VARIABLE.search(_TEMPLATE.sub("", written)):
            remedy = "write ${NAME} for the environment, or a template such as {{ path.id }}"
            yield keys, f"$ without braces would be sent as it is; {remedy}. If it is meant, write ${{DOLLAR:-$}} for $"
