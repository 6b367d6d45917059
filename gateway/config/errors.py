"""Rewords the schema's validation errors, so that each names its cause and says what to write."""

import re
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from gateway.config.document import Keys
from gateway.model.root import Config
from gateway.values.spelling import suggestion
from gateway.values.yaml_nodes import NBSP_HINT

_CALLED_ELSEWHERE = {
    "routes": "endpoints locations",
    "upstreams": "backends services",
    "listen": "port",
    "include": "import imports",
    "path": "endpoint location predicates url_pattern",
    "proxy": "backend proxy_pass upstream uri url",
    "upstream": "backend host service service_id uri url",
    "urls": "host hosts list_of_servers server servers uri",
    "host": "server_name",
    "timeout": "proxy_read_timeout read_timeout response_timeout",
    "deadline": "timeout",
    "breaker": "circuit_breaker",
    "cooldown": "fail_timeout wait_duration_in_open_state",
    "consecutive_failures": "max_errors max_fails",
    "attempts": "max_attempts max_retries retries",
    "forward_headers": "input_headers",
    "request_headers": "headers proxy_set_header",
    "set": "add",
    "pick": "allow",
    "into": "group",
    "limit": "max_rate rate replenish_rate",
    "per": "every",
    "burst": "burst_capacity capacity",
    "body": "client_max_body_size",
    "jwks_url": "jwk_set_uri",
    "algorithms": "alg",
    "roles_claim": "roles_key",
    "cookie": "cookie_key",
    "origins": "allow_origins allowed_origins",
    "methods": "allow_methods allowed_methods",
    "headers": "allow_headers allowed_headers",
    "expose": "expose_headers exposed_headers",
}
"""For a key, the names that someone used to another gateway may try."""

_MESSAGES = {
    "missing": "this key is required",
    "model_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "tuple_type": "expected a list",
    "string_type": "expected text",
    "too_short": "cannot be empty",
}


def explain_error(detail: ErrorDetails, data: Any, root: type[BaseModel] = Config) -> tuple[Keys, str]:
    keys = tuple(key for key in detail["loc"] if key != "[key]")
    if detail["type"] == "extra_forbidden":
        return keys, unknown_key(str(keys[-1]), _known_keys(root, keys[:-1]))
    message = _MESSAGES.get(detail["type"]) or detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "too_short" and detail["input"]:
        message = ""  # its items were bad, and each has been reported
    if detail["type"] == "model_type" and keys:
        message += f", such as {', '.join(_known_keys(root, keys)[:3])}"
    if message:
        message += _value_hint(detail)
    for end, key in enumerate(keys):
        is_split = isinstance(data, list | tuple) and int(key) >= len(data)  # one item held several, with commas
        is_short = not isinstance(data, dict | list | tuple) and detail["type"] != "missing"  # and has no such key
        if is_split or is_short:
            keys = keys[:end]
            break
        data = data.get(key) if isinstance(data, dict) else data[int(key)] if isinstance(data, list | tuple) else None
    return keys, message.replace("Input should be", "expected").replace("String should", "it should")


def unknown_key(name: str, known: list[str]) -> str:
    return f"unknown key{_key_hint(name, known)}"


def _key_hint(name: str, known: list[str]) -> str:
    if "\xa0" in name:
        return NBSP_HINT
    outer, dot, inner = name.partition(".")
    if dot and outer in known:
        return f"; a dot does not nest keys, so write {outer}: {{{inner}: ...}}"
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    for key in known:
        if name in _CALLED_ELSEWHERE.get(key, "").split():
            return f"; did you mean {key!r}?"
    return suggestion(name, known)


def _value_hint(detail: ErrorDetails) -> str:
    value = detail["input"]
    if not isinstance(value, str):
        return ""
    if "\xa0" in value:
        return NBSP_HINT
    if detail["type"] == "literal_error" and value == detail.get("ctx", {}).get("expected"):
        return ", as a number without quotes"
    if value.lower() in ("on", "off", "yes", "no"):
        return f"; {value} is text in YAML 1.2, where a switch is true or false"
    return ""


def _known_keys(root: type[BaseModel], keys: Keys) -> list[str]:
    """The keys of the section at `keys`."""
    kind: Any = root
    for key in (*keys, None):
        while not (isinstance(kind, type) and issubclass(kind, BaseModel)) and get_origin(kind) not in (dict, tuple):
            kind = get_args(kind)[0]  # through Annotated and `| None`
        if key is None:
            break
        if isinstance(key, int) and get_origin(kind) is None:  # a section that may also be given as a list
            continue
        kind = _fields(kind)[key].annotation if get_origin(kind) is None else get_args(kind)[get_origin(kind) is dict]
    return list(_fields(kind))


def _fields(section: type[BaseModel]) -> dict[Any, FieldInfo]:
    return {field.alias or name: field for name, field in section.model_fields.items()}
