"""Refuses settings that are valid one by one, and would be ignored or misread. Many are habits from other gateways."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

from gateway.config.document import Document, Keys, Origin, Problem, texts_in
from gateway.core.types import BARE_VARIABLE, past_timeout
from gateway.model.plan import Plan
from gateway.model.route import RouteConfig
from gateway.model.upstream import UpstreamConfig

Mistakes: TypeAlias = Iterator[tuple[Keys, str]]

_NGINX_VARIABLE = r"\$(host|scheme|uri|args|(remote|request|server|http|proxy|arg|cookie|upstream)_\w+)\b"
_VARIABLE = re.compile(rf"{_NGINX_VARIABLE}|{BARE_VARIABLE}\b|/\$\d\b")
_TEMPLATE = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_SENT_AS_TEXT = frozenset({"headers", "set", "rewrite", "path", "query", "form", "multipart", "params"})
_NOT_SENT_AS_TEXT = frozenset({"body", "response", "request", "schema", "with", "pick"})


def mistakes(plan: Plan, document: Document) -> Iterator[Problem]:
    found = [*_misread(plan), *_literal_variables(document), *_ignored_everywhere(plan, document)]
    return (document.problem(*each) for each in found)


def _ignored_everywhere(plan: Plan, document: Document) -> Mistakes:
    """A default may do nothing for some of those that it reaches, as `tls` does for an http upstream."""
    found = list(_ignored(plan, document))
    reached = Counter(document.origins.values())
    wasted: Counter[Origin | None] = Counter(document.origins.get(keys) for keys in {keys[:3] for keys, _ in found})
    for keys, message in found:
        if (origin := document.origins.get(keys[:3])) is None or wasted[origin] == reached[origin]:
            yield keys, message


def _ignored(plan: Plan, document: Document) -> Mistakes:
    yield from plan.problems(plan.config, "ignored")
    varying = {keys[1:3] for keys in document.substituted}
    for name, upstream in plan.config.upstreams.items():
        found = [*plan.problems(name, "ignored"), *_unused_tls(upstream, (name, "urls") in varying)]
        # If a variable gives a timeout, one stage may tighten it and leave the other as a looser bound.
        is_fixed = varying.isdisjoint({(name, "timeout"), (name, "connect_timeout")})
        longest = plan.longest_attempt(name)
        if is_fixed and "connect_timeout" in upstream.model_fields_set and upstream.connect_timeout > longest:
            found.append((("connect_timeout",), past_timeout(longest, "connecting included")))
        yield from ((("upstreams", name, *keys), message) for keys, message in found)
    for index, route in enumerate(plan.config.routes):
        yield from ((("routes", index, *keys), message) for keys, message in plan.problems(route, "ignored"))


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
    yield from plan.problems(plan.config)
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
