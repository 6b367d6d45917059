"""The kinds of value that the file holds, and the base of its sections."""

import re
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
)

from gateway.core.descriptions import describe_keys
from gateway.http.messages import RESERVED, TOKEN
from gateway.sources import depend_on
from gateway.templates.expression import expression
from gateway.templates.template import HeaderTemplates, Template
from gateway.templates.url import path_template, whole_expression
from gateway.values import as_text
from gateway.values.spelling import nearest, suggestion

T = TypeVar("T")

BARE_VARIABLE = r"\$[A-Z]+_[A-Z0-9_]+"
"""A variable as a shell writes it, which this file takes as plain text."""

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"B": 1, "kB": 10**3, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


class Section(BaseModel):
    """Defaults are written as a user would write them, and validated like the user's values."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, hide_input_in_errors=True)

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: Any) -> dict[str, Any]:
        schema: dict[str, Any] = handler(core)
        describe_keys(cls, handler.resolve_ref_schema(schema))
        return schema

    def changes(self, key: str) -> bool:
        """Whether the file gives the key a value other than its default."""
        return key in self.model_fields_set and getattr(self, key) != getattr(type(self)(), key)

    def without_partner(self, keys: tuple[str, str], partner: str) -> list[tuple[tuple[str, str], str]]:
        """The problem with a key that needs another. One that is turned off by name, as a variable may do, has none."""
        is_alone = self.changes(keys[-1]) and partner not in self.model_fields_set
        return [(keys, f"this does nothing without `{partner}`; set `{partner}`, or remove it")] * is_alone


def extensible(schema: dict[str, Any] | None = None) -> ConfigDict:
    """For a section from which the loader removes keys that start with `x-`. `schema` is added to its JSON Schema."""
    return ConfigDict(json_schema_extra={"patternProperties": {"^x-": {}}, **(schema or {})})


def default(written: object) -> Any:
    return Field(default=written)


def checked(check: Callable[[T], object]) -> AfterValidator:
    """Keeps the value as written, once `check` has accepted it."""

    def validate(value: T) -> T:
        check(value)
        return value

    return AfterValidator(validate)


def _quantity(units: dict[str, Any], examples: str) -> Callable[[object], float]:
    def parse(value: object) -> float:
        written = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*([A-Za-z]*)", as_text(value).strip())
        if written is None or written[2] not in units:
            need = "needs a unit" if written and not written[2] else "expected a number and a unit"
            raise ValueError(f"{need}, such as {examples}")
        return float(float(written[1]) * units[written[2]])

    return parse


def duration_text(seconds: float) -> str:
    whole = (unit for unit in ("h", "m") if seconds and seconds % _SECONDS[unit] == 0)
    unit = next(whole, "ms" if 0 < seconds < 1 else "s")
    return f"{seconds / _SECONDS[unit]:f}".rstrip("0").rstrip(".") + unit


def past_timeout(timeout: float, effect: str) -> str:
    return f"an attempt ends after {duration_text(timeout)}, {effect}; set it lower, or raise `timeout`"


def _size_text(size: int) -> str:
    unit = next(unit for unit in ("GiB", "MiB", "KiB", "B") if size % _BYTES[unit] == 0)
    return f"{size // _BYTES[unit]}{unit}"


def _schema(units: dict[str, Any], title: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "format": title, "pattern": rf"^\d+(\.\d+)? *({'|'.join(units)})$|\$\{{"})


def _is_off(value: object) -> bool:
    return value is False or value == "false"  # the text comes from the environment


def _off(value: object) -> object:
    if value is None:
        raise ValueError("needs a value, or false to turn it off")
    return None if _is_off(value) else value


def _switch(value: object) -> object:
    return None if _is_off(value) else {} if value is True or value is None or value == "true" else value


class _OrBoolean:
    """Tells the JSON Schema that a boolean stands where the model has None."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [self._schema if kind == {"type": "null"} else kind for kind in handler(core)["anyOf"]]}


Off = Annotated[T | None, BeforeValidator(_off), _OrBoolean({"const": False})]
"""A value, or `false` for none."""
Switch = Annotated[T | None, BeforeValidator(_switch), _OrBoolean({"type": "boolean"})]
"""A section, `true` for its defaults, or `false` for none."""

_seconds = BeforeValidator(_quantity(_SECONDS, "250ms, 1.5s or 2m"))
_bytes = _quantity(_BYTES, "64KiB or 10MiB")
_as_duration = PlainSerializer(duration_text, when_used="json")
_as_size = PlainSerializer(_size_text, when_used="json")
Wait = Annotated[float, _seconds, _as_duration, _schema(_SECONDS, "duration")]
Duration = Annotated[float, Field(gt=0), _seconds, _as_duration, _schema(_SECONDS, "duration")]
Size = Annotated[int, Field(gt=0), BeforeValidator(lambda value: int(_bytes(value))), _as_size, _schema(_BYTES, "size")]


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


_number = BeforeValidator(_not_boolean)
Count = Annotated[int, Field(ge=1, le=10**9), _number]
Number = Annotated[float, _number]
Share = Annotated[float, Field(gt=0, le=1), _number]
Status = Annotated[int, Field(ge=200, le=599)]
ErrorStatus = Annotated[int, Field(ge=400, le=599)]
Text = Annotated[str, BeforeValidator(lambda value: as_text(value) if isinstance(value, int | float) else value)]


def one_or_many(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


class _OrOne:
    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> dict[str, Any]:
        schema = handler(core)
        return {"anyOf": [schema, schema["items"]]}


Many = Annotated[tuple[T, ...], BeforeValidator(one_or_many), _OrOne()]
"""A list, in which a single value may stand alone."""


def _matching(pattern: str, message: str) -> AfterValidator:
    def check(value: str) -> None:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(message)

    return checked(check)


def _no_wildcard(name: str) -> None:
    if "*" in name:
        raise ValueError("* is not a wildcard here; list each one by name")


def _not_catch_all(host: str) -> None:
    if host == "_":
        raise ValueError("_ is not a wildcard here; leave `host` out to serve any")


def _not_a_variable(secret: SecretStr) -> None:
    if re.fullmatch(BARE_VARIABLE, secret.get_secret_value()):
        raise ValueError("a variable is written ${NAME}; without braces, its name would be the secret")


def _not_reserved(name: str) -> None:
    if name.lower() == "host":
        raise ValueError("only the gateway writes it here; use `preserve_host`, or Host in the upstream's `headers`")
    if name.lower().encode() in RESERVED:
        raise ValueError(f"{name} belongs to one connection, so only the gateway writes it")


def _not_a_slip(method: str) -> None:
    """An application may have methods of its own, so only what looks like a slip is refused."""
    if method in ("ANY", "ALL") or "|" in method:
        raise ValueError(f"{method} is not an HTTP method; list each method, as in [GET, POST]")
    usual = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
    if method not in (*usual, "PROPPATCH", "BATCH", "M-POST") and (meant := nearest(method, usual)):
        raise ValueError(f"{method} is not an HTTP method; write {meant}")


Name = Annotated[str, _matching(r"[A-Za-z][\w.-]{0,63}", "a name is an ASCII letter, then letters, digits, _ . or -")]
MethodOrAny = Annotated[
    str,
    _matching(TOKEN, "expected one method, such as GET; several go in a list: [GET, POST]"),
    AfterValidator(str.upper),
    checked(_not_a_slip),
]
Method = Annotated[MethodOrAny, checked(_no_wildcard)]
Secret = Annotated[SecretStr, checked(_not_a_variable)]
Host = Annotated[
    str,
    _matching(r"(\*\.)?[\w-]+(\.[\w-]+)*", "expected a host name without a port, such as api.test or *.api.test"),
    checked(_not_catch_all),
    AfterValidator(str.lower),
]
FieldName = Annotated[str, _matching(TOKEN, "expected a header's name"), checked(_no_wildcard)]
FieldNameOrAny = Annotated[str, _matching(r"\*|(?!.*\*)" + TOKEN, "expected a header's whole name, or * for any")]
HeaderName = Annotated[FieldName, checked(_not_reserved)]
HeaderValue = Annotated[Text, checked(lambda value: HeaderTemplates({"name": value}))]
HeaderLines = Annotated[
    str | tuple[str, ...],
    PlainValidator(lambda value: _header_lines(value), json_schema_input_type=str | list[str]),
]
"""A header's value, or a list with one for each line."""
PathTemplate = Annotated[str, checked(path_template)]
JsonTemplate = Annotated[Any, checked(Template)]
WholeTemplate = Annotated[str, checked(whole_expression)]
Selector = Annotated[str, checked(expression)]

_HEADER_VALUE: TypeAdapter[str] = TypeAdapter(HeaderValue)
_HEADER_VALUES: TypeAdapter[tuple[str, ...]] = TypeAdapter(tuple[HeaderValue, ...])


def _header_lines(value: object) -> str | tuple[str, ...]:
    """A union would report each mistake twice."""
    return (_HEADER_VALUES if isinstance(value, list | tuple) else _HEADER_VALUE).validate_python(value)


def _merged(value: object) -> None:
    if value:
        raise ValueError("only load_config can apply this key")


Merged = Annotated[T, checked(_merged)]
"""A key that the loader applies and removes. It is in the schema for editors and the reference."""


def _known_upstream(name: str, info: ValidationInfo) -> str:
    known = (info.context or {}).get("upstreams")
    if known is not None and name not in known:
        raise ValueError(f"no upstream is named {name!r}{suggestion(name, known)}")
    return name


UpstreamName = Annotated[str, AfterValidator(_known_upstream)]


def folder_of(info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""))


def _existing(path: Path, info: ValidationInfo) -> Path:
    path = folder_of(info) / path.expanduser()
    depend_on(path)
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


File = Annotated[Path, AfterValidator(_existing)]
"""Relative to the configuration file that names it."""


class Listen(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _listen(value: object) -> Listen:
    written = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", str(value).strip())
    if written is None or int(written[3]) > 65535:
        raise ValueError("expected host:port, such as 127.0.0.1:9999, or 0.0.0.0:9999 for every interface")
    return Listen(written[1] or written[2], int(written[3]))


Address = Annotated[Listen, PlainValidator(_listen), WithJsonSchema({"type": "string", "format": "host:port"})]
