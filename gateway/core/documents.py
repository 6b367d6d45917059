"""Configuration values that are an OpenAPI document or a JSON Schema."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

from msgspec.json import decode
from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from gateway.core.types import folder_of
from gateway.openapi.bundle import standalone
from gateway.openapi.document import ApiDocument, read_document
from gateway.openapi.reading import Reader
from gateway.openapi.validation import compile_schema
from gateway.values import encode


def _document(value: object, info: ValidationInfo) -> ApiDocument:
    if not isinstance(value, str | Path) or "://" in str(value):
        raise ValueError(
            "expected a file, so that a start never waits for a service; save the document beside this one"
        )
    if str(value).startswith("package:"):
        package, _, name = str(value).removeprefix("package:").partition("/")
        try:
            return read_document(Path(str(files(package) / name)))
        except (ImportError, TypeError):
            raise ValueError(f"no Python package named {package!r} is installed; write package:NAME/FILE") from None
    return read_document(folder_of(info) / Path(value).expanduser())


class JsonSchema:
    """A schema that is written in the configuration. It may refer to files beside that."""

    def __init__(self, written: object, reader: Reader, folder: Path) -> None:
        self.written = written
        self.located = reader.inline(written, folder)
        self.whole = standalone(self.located)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JsonSchema) and self.whole == other.whole

    __hash__ = None  # type: ignore[assignment]


def _schema(value: object, info: ValidationInfo) -> JsonSchema:
    if not isinstance(value, dict):
        raise ValueError("expected a JSON Schema, or {$ref: FILE}")
    shared = {} if info.context is None else info.context  # so that one load reads a file's schemas once
    schema = JsonSchema(decode(encode(value)), shared.setdefault("schemas", Reader()), folder_of(info))
    try:
        compile_schema(schema.whole)
    except ValueError as error:
        raise ValueError(f"this is not a valid JSON Schema: {str(error).splitlines()[0]}") from None
    return schema


Document = Annotated[
    ApiDocument,
    PlainValidator(_document),
    PlainSerializer(lambda document: str(document.path)),
    WithJsonSchema({"type": "string", "format": "path"}),
]
Schema = Annotated[
    JsonSchema,
    PlainValidator(_schema),
    PlainSerializer(lambda schema: schema.written),
    WithJsonSchema({"type": "object", "format": "JSON Schema"}),
]
