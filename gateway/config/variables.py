"""Chooses the variables whose values are kept out of what is shown and saved: those that give text.

One that gives a number, a duration, a switch, a file, a name in the configuration or a host is a setting. The tools
exist to show the settings in force.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from pydantic import BaseModel, SecretStr

from gateway.config.document import Document, Keys, Substituted, texts_in
from gateway.model.root import Config
from gateway.values.variables import Use, Variables

_NAMES = frozenset(
    {"upstream", "secondary", "needs", "into", "join", "pick", "python", "service", "sticky", "host", "server_name"}
    | {"method", "methods", "format", "priority", "balance", "transport", "discovery", "type", "algorithms", "origins"}
)
_ADDRESSES = frozenset({"urls", "url", "token_url", "jwks_url"})
_WHOLE_PARTS = frozenset({"path", "rewrite", "body", "content", "response"})
_PAST_THE_HOST = re.compile(r"://(?:(?P<user>[^/@\s]+)@)?(?P<host>[^/\s,]+)(?P<path>/[^\s,]*[^\s,/])?")


def variables_of(document: Document, config: Config) -> Variables:
    if not document.substituted:
        return Variables()
    fixed = (text for keys, text in texts_in(document.data) if keys not in document.substituted)
    written = "\0".join([*fixed, *(each.fixed for each in document.substituted.values())])
    uses = (use for keys, each in document.substituted.items() for use in _hidden(config, keys, each))
    return Variables(tuple(use._replace(is_written=use.value in written) for use in dict.fromkeys(uses)))


def _hidden(config: Config, keys: Keys, substituted: Substituted) -> Iterator[Use]:
    key, value = _setting(config, keys)
    if key in _ADDRESSES:
        yield from _in_address(substituted)
    elif isinstance(value, str | SecretStr) and key not in _NAMES:
        chooses_route = keys[0] == "routes" and keys[2] in ("path", "match")
        for use in substituted.uses:
            use = use._replace(is_compared=use.is_compared or chooses_route)
            yield use
            if use.field == key and key in _WHOLE_PARTS:
                yield use._replace(field="")
            if use.field == key and key in ("path", "rewrite") and "?" in use.value and use.value != use.default:
                # A drill saves the path and the query apart.
                path, _, query = use.value.partition("?")
                yield use._replace(field="", value=path, default=None, after="")
                yield use._replace(field="", value=query, default=None, before="")


def _in_address(substituted: Substituted) -> Iterator[Use]:
    """A base path may hold a secret, as a webhook's does."""
    for url in _PAST_THE_HOST.finditer(substituted.text):
        for use in substituted.uses:
            if use.value == use.default:
                continue
            if url["user"] and (use.value in url["user"] or url["user"] in use.value):
                secret = min(use.value, url["user"], key=len)
                yield Use(use.name, secret, before=url["user"].partition(secret)[0] or "://")
            if url["path"] and (use.value in url["path"] or url["path"] in use.value):
                secret = min(use.value, url["path"][1:], key=len).strip("/")
                yield Use(use.name, secret, before=url["host"] + url["path"].partition(secret)[0], is_compared=True)


def _setting(node: Any, keys: Keys) -> tuple[str, Any]:
    """The innermost key of the schema on the way to `keys`, and the validated value there."""
    setting = ""
    for key in keys:
        if type(node) is tuple and isinstance(key, str):  # one value stood for a list
            node = node[0]
        if isinstance(node, BaseModel) and isinstance(key, str):
            names = {field.alias or name: name for name, field in type(node).model_fields.items()}
            setting, node = key, getattr(node, names[key])
        elif isinstance(node, dict | list | tuple):
            with suppress(LookupError, TypeError):
                node = node[cast(Any, key)]
    return setting, node[0] if type(node) is tuple and node else node
