"""Finds a route's endpoints: a URL, Ribbon's server list, or Eureka."""

import re
from typing import Any

from gateway.tools.zuul.entries import Entry, Note
from gateway.tools.zuul.placeholders import Text
from gateway.tools.zuul.settings import Settings
from gateway.upstream.transport import Address

_DEFAULT_REGISTRY = "http://localhost:8761/eureka/"
_REGISTRY = "eureka.client.serviceUrl.defaultZone"
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")


def ribbon(service: str, key: str) -> tuple[str, str]:
    return f"{service}.ribbon.{key}", f"ribbon.{key}"


def is_url(text: Text) -> bool:
    return text.filled("http:").lower().startswith(("http:", "https:"))


def endpoint(settings: Settings, entry: Entry, text: Text) -> Text:
    if _CREDENTIALS.search(text.filled("")):
        settings.add_note(entry.note("the URL's user and password are left out; set an Authorization header if needed"))
        text = Text.of([_CREDENTIALS.sub("", settings.resolve_defaults(entry, text))])
    return _url(settings, entry, text)


def uses_eureka(settings: Settings) -> bool:
    switches = ("ribbon.eureka.enabled", "eureka.client.enabled", "spring.cloud.discovery.enabled")
    return all(settings.flag(name, default=True) for name in switches)


def locate(settings: Settings, service: str) -> dict[str, Any] | None:
    """Return the upstream keys that locate a service's endpoints, or None if Zuul had no way to find any."""
    listed = [entry for entry in settings.listed(*ribbon(service, "listOfServers")) if entry.value]
    eureka = uses_eureka(settings)
    if source := settings.find(*ribbon(service, "NIWSServerListClassName")):
        kind = settings.value(source).rpartition(".")[2]
        eureka = eureka and kind != "ConfigurationBasedServerList"
        if kind not in ("ConfigurationBasedServerList", "DiscoveryEnabledNIWSServerList"):
            settings.add_note(source.note("not carried over: the class is Java code"))
    # Whether Zuul had a Eureka client depends on its classpath. Assume that it did if there are `eureka` keys.
    if listed and not (eureka and settings.under("eureka")):
        urls = [_server(settings, service, entry, item) for entry in listed for item in _items(settings, entry)]
        return {"urls": urls} if urls else None
    for entry in listed:
        settings.add_note(entry.note("left out, since Ribbon asked Eureka; ribbon.eureka.enabled=false brings it back"))
    return {"urls": _registries(settings), "discovery": _discovery(settings, service)} if eureka else None


def _discovery(settings: Settings, service: str) -> dict[str, Any]:
    vips = settings.items(settings.listed(f"{service}.ribbon.DeploymentContextBasedVipAddresses"))
    for entry, _ in vips[1:]:
        settings.add_note(entry.note("only the first VIP address is looked up"))
    by_ip = settings.flag(*ribbon(service, "UseIPAddrForServer"), default=False)
    return {"type": "eureka", "service": vips[0][1] if vips else service} | ({"prefer_ip": True} if by_ip else {})


def _registries(settings: Settings) -> list[Text]:
    urls = []
    for entry in settings.listed(_REGISTRY):
        urls += [_url(settings, entry, item) for item in _items(settings, entry)]
        if any(_CREDENTIALS.search(url.filled("1")) for url in urls):
            settings.add_note(entry.note("the output holds this URL's user and password, so keep it private"))
    if not urls:
        settings.add_note(
            Note(f"not set, so services are looked up at Spring's default, {_DEFAULT_REGISTRY}", _REGISTRY)
        )
    return urls or [Text.of([_DEFAULT_REGISTRY])]


def _items(settings: Settings, entry: Entry) -> list[Text]:
    text = settings.text(entry)
    if any("," in (variable.default or "") for variable in text.variables):
        text = Text.of([settings.resolve_defaults(entry, text)])
    items = [item for item in text.split() if item.default != ""]
    for variable in text.variables:
        if Text.of([variable]) in text.split():
            kept = Text.of([variable]) in items
            settings.add_note(entry.note(f"{variable.name} " + ("must hold one address" if kept else "is not read")))
    return items


def _server(settings: Settings, service: str, entry: Entry, text: Text) -> Text | dict[str, Any]:
    """Convert a Ribbon server to an item of `urls`. Ribbon accepts `host:port`, and ignores the path of a full URL."""
    scheme, has_scheme = _scheme(settings, service, text), "://" in text.filled("")
    url = text if has_scheme else Text.of([f"{scheme}://", *text.parts])
    if not url.variables:
        url = Text.of([f"{scheme}://", url.filled("").split("/")[2]])
    url = endpoint(settings, entry, url)
    literal = "".join(part for part in text.parts if isinstance(part, str))
    if not url.variables or isinstance(text.parts[0], str) or "://" in literal:
        return url
    # The address begins with a variable, which may or may not hold a scheme.
    return {"url": url if has_scheme else Text(url.parts[1:]), "default_scheme": scheme}


def _scheme(settings: Settings, service: str, server: Text) -> str:
    """IsSecure=true wins over the server's own scheme. With neither, the port decides."""
    names = ribbon(service, "IsSecure")
    if settings.flag(*names, default=False):
        return "https"
    written, _, rest = server.filled("").rpartition("://")
    if written or settings.find(*names):
        return written.lower() or "http"
    listed = settings.listed("ribbon.securePorts")
    secure_ports = [port for _, port in settings.items(listed)] if listed else ["443", "8443"]
    return "https" if rest.partition("/")[0].rpartition(":")[2] in secure_ports else "http"


def _url(settings: Settings, entry: Entry, text: Text) -> Text:
    leads = bool(text.variables) and text.parts[0] is text.variables[0] and text.variables[0].default is None
    sample_value = "http" if text.filled("").startswith("://") else "http://host"
    sample = sample_value + Text(text.parts[1:]).filled("1") if leads else text.filled("1")
    try:
        Address.parse(sample)
    except ValueError as error:
        raise entry.error(str(error)) from None
    if re.search(r"\s", sample):
        raise entry.error("a URL cannot hold a space; a comment needs a line of its own, and a list needs commas")
    # In the output, a $ just before a variable would escape it.
    parts = (re.sub(r"\$$", "%24", part) if isinstance(part, str) else part for part in text.parts)
    return settings.keep_variables(entry, Text.of(parts), sample_value)
