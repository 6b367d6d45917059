"""`request.form` and `request.files`: checks a form's fields by their schema, and its files by their rules."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from gateway.features.request.config import FileConfig, RequestConfig
from gateway.features.require.forms import FormCheck, check_framing
from gateway.http.bodies import read_body
from gateway.http.errors import ClientError
from gateway.http.forms import MULTIPART, URLENCODED, Form, described, read_form
from gateway.http.messages import TOKEN, Request
from gateway.http.reasons import UNSUPPORTED_MEDIA_TYPE
from gateway.http.streams import Stream
from gateway.openapi.bundle import Bundle, Json
from gateway.openapi.names import names_of
from gateway.openapi.validation import Validator, Violation
from gateway.resilience.deadline import enforce_deadline
from gateway.values import encode

_MEDIA_TYPE = re.compile(rf'({TOKEN})/({TOKEN})(?:\s*;\s*{TOKEN}=(?:{TOKEN}|"[^"\\;,]*"))*+')
"""With a comma, a browser would take the last of several types."""


class FormRules:
    def __init__(self, config: RequestConfig, limit: int) -> None:
        self._files, self._schema, self._limit = config.files, config.form_schema, limit
        self._validator = Validator(config.form.whole) if config.form else None
        self._sizes = {name: rule.max_size for name, rule in config.files.items() if rule.max_size}
        self._checks = [FormCheck(names_of({"required": list(config.files)}), of_files=True)]
        self._checks += [FormCheck(names_of(config.form.whole), of_files=False)] if config.form else []
        self.violations = enforce_deadline(self._violations)

    def __contains__(self, name: object) -> bool:
        """Whether the name is declared as a list."""
        if name in self._files:
            return self._files[str(name)].max_count > 1
        return self._schema is not None and self._schema.is_list(str(name))

    async def _violations(self, request: Request, is_required: bool) -> list[Violation]:
        if (form := await read_form(request, self._limit, self._sizes, is_expected=True)) is None:
            is_sent = isinstance(request.body, Stream) and request.body.length
            if is_sent or await read_body(request, self._limit):
                raise ClientError(UNSUPPORTED_MEDIA_TYPE, "The body must be a form.")
            return [Violation([], "A form is required.")] if is_required else []
        form.lists = self
        check_framing(request, form)
        for each in self._checks:
            each.check(request, form)
        return [*self._of_fields(form), *self._of_files(form)]

    def _of_fields(self, form: Form) -> list[Violation]:
        if self._schema is None or self._validator is None:
            return []
        given = self._schema.convert_form(form.fields())
        form.converted = self._schema.defaults | given
        try:
            text = encode(given)
        except UnicodeEncodeError:
            return [Violation([], "The form is not UTF-8.")]
        return self._validator.violations(msgspec.json.decode(text), len(text))

    def _of_files(self, form: Form) -> Iterator[Violation]:
        files: dict[str, list[dict[str, Any]]] = {name: [] for name in self._files}
        for part in form.parts:
            if part.filename:
                files.setdefault(part.name, []).append(described(part))
        if len(files) > len(self._files):
            yield Violation([], "It has a file that this route does not take.")
        for name, rule in self._files.items():
            if rule.required and not files[name]:
                yield Violation([name], "A file is required.")
            if len(files[name]) > rule.max_count:
                yield Violation([name], f"It has more than {rule.max_count} files.")
            if not all(_has_type(each["content_type"], rule) for each in files[name]):
                yield Violation([name], f"The file's type must be {' or '.join(rule.types)}.")


def _has_type(content_type: str, rule: FileConfig) -> bool:
    found = _MEDIA_TYPE.fullmatch(content_type.lower())
    return not rule.types or bool(found and {f"{found[1]}/{found[2]}", f"{found[1]}/*"}.intersection(rule.types))


def request_body(config: RequestConfig, bundle: Bundle) -> Json:
    """For the OpenAPI document. Client generators read one object with all the fields best."""
    fields = config.form_schema.parameters if config.form_schema else {}
    properties: Json = {}
    for name, parameter in fields.items():
        schemas = [bundle.add(each) for each in parameter.schemas] or [{"type": "string"}]
        properties[name] = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
    required = [name for name, parameter in fields.items() if parameter.required]
    needed = [name for name, rule in config.files.items() if rule.required]
    content: Json = {}
    files = {name: _file_schema(rule) for name, rule in config.files.items()}
    content[MULTIPART.decode()] = {
        "schema": {"type": "object", "properties": properties | files, "required": required + needed}
    }
    if encoding := {name: {"contentType": ", ".join(rule.types)} for name, rule in config.files.items() if rule.types}:
        content[MULTIPART.decode()]["encoding"] = encoding
    if config.form and not needed:
        content[URLENCODED.decode()] = {"schema": bundle.add(config.form.located)}
    return {"required": True, "content": content}


def _file_schema(rule: FileConfig) -> Json:
    file: Json = {"type": "string", "format": "binary"} | ({"maxLength": rule.max_size} if rule.max_size else {})
    return file if rule.max_count == 1 else {"type": "array", "items": file, "maxItems": rule.max_count}
