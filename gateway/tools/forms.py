"""A multipart form that is given on the command line."""

import mimetypes
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from gateway.http.forms import MULTIPART

LABEL = MULTIPART.decode()
"""As a drill's Content-Type, it says that the saved body holds a form's values by name."""


def read_fields(lines: Iterable[str], *, with_content: bool) -> dict[str, list[Any]]:
    """From `name=text` and `name=@file`. Raises ValueError."""
    fields: dict[str, list[Any]] = {}
    for line in lines:
        name, equals, value = line.partition("=")
        if not (name and equals):
            raise ValueError("write a field as name=text, and a file as name=@path")
        fields.setdefault(name, []).append(_file(Path(value[1:]), with_content) if value.startswith("@") else value)
    return fields


def _file(path: Path, with_content: bool) -> dict[str, Any]:
    described = {"filename": path.name, "content_type": mimetypes.guess_type(path)[0] or "application/octet-stream"}
    try:
        return described | ({"content": path.read_bytes()} if with_content else {"size": path.stat().st_size})
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None


def encode_form(fields: Mapping[str, list[Any]]) -> tuple[str, bytes]:
    """The content type and the body, which are the same each time. A file with only a size holds zeros."""
    import httpx  # here, so that `gateway run` does not load it

    parts = [(name, _part(each)) for name, values in fields.items() for each in values]
    content_type = f"{LABEL}; boundary={sha256(repr(fields).encode()).hexdigest()[:40]}"
    return content_type, httpx.Request("POST", "/", files=parts, headers={"content-type": content_type}).read()


def _part(value: Any) -> tuple[str | None, bytes, str | None]:
    if not isinstance(value, dict):
        return None, str(value).encode(), None
    return value["filename"], value.get("content") or bytes(value.get("size", 0)), value["content_type"]
