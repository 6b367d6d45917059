"""A digest of settings that is the same in every process, and differs whenever they do."""

from collections.abc import Mapping, Set
from hashlib import blake2b

from pydantic import BaseModel, SecretStr

from gateway.core.documents import JsonSchema
from gateway.core.modules import source_digest
from gateway.core.python import reference_to
from gateway.openapi.document import ApiDocument


def fingerprint(*settings: object) -> str:
    return blake2b(repr(_plain(settings)).encode(), digest_size=16).hexdigest()


def _plain(value: object) -> object:
    match value:
        case str() | int() | float() | None:
            return value
        case BaseModel():  # a key that is left out is left out here too, so that a release which adds one starts warm
            fields = type(value).model_fields
            return {name: _plain(getattr(value, name)) for name in fields if name in value.model_fields_set}
        case Mapping():
            return [(key, _plain(each)) for key, each in value.items()], "by name"
        case list() | tuple():
            return [*map(_plain, value)]
        case Set():
            return sorted(repr(_plain(each)) for each in value)
        case SecretStr():
            return value.get_secret_value()
        case JsonSchema():
            return value.whole
        case ApiDocument():
            return value.root
    if callable(value):
        named = value if hasattr(value, "__name__") else type(value)
        return reference_to(named), source_digest(named.__module__)
    return value
