"""Converts a Zuul route's target to a proxy route, or to a fixed status if there is nothing to call."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import count
from typing import Any

from gateway.http.messages import TOKEN
from gateway.tools.zuul import addresses, policies
from gateway.tools.zuul.entries import Entry
from gateway.tools.zuul.output import Commented
from gateway.tools.zuul.placeholders import Text
from gateway.tools.zuul.rules import Rule, leave_out
from gateway.tools.zuul.settings import Settings
from gateway.tools.zuul.shapes import PathShape

_SENSITIVE = ["Cookie", "Set-Cookie", "Authorization"]
_FORWARDED = [f"X-Forwarded-{name}" for name in ("For", "Host", "Port", "Proto", "Prefix")]


class Targets:
    """Builds routes and their upstreams. An upstream is created only when a route uses it."""

    def __init__(self, settings: Settings) -> None:
        self.upstreams: dict[str, dict[str, Any]] = {}
        self._settings = settings

    def route(self, rule: Rule, shape: PathShape) -> dict[str, Any]:
        route: dict[str, Any] = {"path": shape.path()}
        if rule.id is None:
            return route | {"respond": {"status": 404}}
        found = self._target(rule, rule.id)
        if isinstance(found, Commented):
            return route | {"respond": found}
        name, (keys, deadline) = found
        proxy = {"upstream": self._upstream(name, keys), **_path(rule, shape), **self._headers(rule)}
        return route | {"proxy": proxy, "deadline": deadline}

    def _target(self, rule: Rule, id: str) -> tuple[str, policies.Policies] | Commented:
        settings = self._settings
        entry = settings.find(*rule.names("url", "serviceId", "location"))
        text = settings.text(entry) if entry else Text(())
        if entry and addresses.is_url(text) and (text.default or entry.key[-1] != "serviceid"):
            self._report_unused(rule, entry)
            url = addresses.endpoint(settings, entry, text)
            return id, policies.Policies({"urls": [url], **policies.for_url(settings, url).upstream})
        service = (settings.resolve_defaults(entry, text) if entry else "") or id
        if service.startswith("forward:"):
            leave_out(settings, rule, "forward: ran Java code inside Zuul, so the route answers 501 until you write it")
            return Commented({"status": 501}, "this was Java code; replace it with `compose` or `proxy`")
        if not re.fullmatch(r"[\w.-]+", service):
            raise (entry or rule.entry).error(
                "expected a URL that starts with http:// or https://, or a service's name"
            )
        return self._service(rule, service)

    def _service(self, rule: Rule, service: str) -> tuple[str, policies.Policies] | Commented:
        settings = self._settings
        if policies.is_forced_open(settings, service):
            leave_out(settings, rule, "Hystrix's circuitBreaker.forceOpen is set, so the route answers 503")
            return Commented({"status": 503}, "its breaker was forced open")
        if (where := addresses.locate(settings, service)) is None:
            leave_out(settings, rule, "Eureka is off and there is no ribbon.listOfServers, so the route answers 503")
            return Commented({"status": 503}, "its service had no servers")
        retries = settings.flag(*rule.names("retryable"), "zuul.retryable", default=False)
        keys, deadline = policies.for_service(settings, service, retries)
        return service, policies.Policies(where | keys, deadline)

    def _report_unused(self, rule: Rule, url: Entry) -> None:
        for name in rule.names("serviceId", "location", "retryable"):
            if (entry := self._settings.find(name)) and entry is not url:
                self._settings.add_note(entry.note("left out, since it had no effect on a route with a URL"))

    def _upstream(self, wanted: str, keys: dict[str, Any]) -> str:
        """Register an upstream and return its name. Routes share one only if all settings match, including retries."""
        return next(name for name in _names(wanted) if self.upstreams.setdefault(name, keys) == keys)

    def _headers(self, rule: Rule) -> dict[str, Any]:
        settings = self._settings
        # This flag makes Zuul use the route's own list, which is empty unless it is set.
        is_custom = settings.flag(*rule.names("customSensitiveHeaders"), default=False)
        sensitive = settings.listed(*rule.names("sensitiveHeaders"), *([] if is_custom else ["zuul.sensitiveHeaders"]))
        removed = [] if sensitive or is_custom else list(_SENSITIVE)
        for entry, name in settings.items([*sensitive, *settings.listed("zuul.ignoredHeaders")]):
            if not re.fullmatch(TOKEN, name):
                raise entry.error("expected header names, with commas between")
            if name.lower() not in map(str.lower, removed):
                removed.append(name)
        unsent = removed if settings.flag("zuul.addProxyHeaders", default=True) else removed + _FORWARDED
        return {
            "preserve_host": settings.flag("zuul.addHostHeader", default=False) or None,
            "request_headers": {"remove": unsent} if unsent else None,
            "response_headers": {"remove": removed} if removed else None,
        }


def _path(rule: Rule, shape: PathShape) -> dict[str, Any]:
    if not rule.dropped:
        return {}
    path = shape.rewritten(rule.dropped)
    return {"strip_prefix": True} if path == "/**" else {"rewrite": path}


def _names(wanted: str) -> Iterator[str]:
    unaccented = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
    name = re.sub(r"[^\w.-]+", "-", unaccented).strip("-")[:48]
    name = name if name[:1].isalpha() else f"service-{name}".rstrip("-")
    yield name
    for number in count(2):
        yield f"{name}-{number}"
