"""What a step or its undo sends, as names and templates for each place of the request."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus

from gateway.features.writes.config import UndoConfig
from gateway.model.step import StepConfig
from gateway.openapi.document import PARAMETER
from gateway.templates.template import split

_MARK = re.compile("\0([0-9]+)\0")


class Written(NamedTuple):
    source: Any
    keys: tuple[str, ...]
    """Where it is in the step or the undo."""
    is_always_sent: bool = True


@dataclass
class Call:
    config: StepConfig | UndoConfig
    inherited: set[str]
    """The headers that it has without naming them, in lower case."""
    added: dict[str, Written] = field(default_factory=dict)
    """The query parameters of `batch` and `pages`."""

    def __post_init__(self) -> None:
        self._parts = split(self.config.path or "/")
        marked = "".join(part if isinstance(part, str) else f"\0{at}\0" for at, part in enumerate(self._parts))
        self._path, _, self._query = marked.partition("?")

    def _unmarked(self, text: str) -> str:
        return _MARK.sub(lambda found: f"{{{{ {getattr(self._parts[int(found[1])], 'source', '')} }}}}", text)

    def path(self, documented: str) -> Iterator[tuple[str, Written]]:
        for known, segment in zip(reversed(documented.split("/")), reversed(self._path.split("/")), strict=False):
            names = re.findall(PARAMETER, known)
            if len(names) == 1:  # with more, where one ends is the upstream's choice
                before, _, after = known.partition(names[0])
                value = unquote(segment).removeprefix(before).removesuffix(after)
                yield names[0][1:-1], Written(self._unmarked(value), ("path",))

    def query(self) -> Iterator[tuple[str, Written]]:
        """A name that a template gives has `{{` in it. A whole template for `query` is left out."""
        for pair in filter(None, self._query.split("&")):
            name, _, value = (self._unmarked(unquote_plus(each)) for each in pair.partition("="))
            yield name, Written(value or None, ("path",))
        if isinstance(self.config.query, dict):
            yield from named(self.config.query, "query")
        yield from self.added.items()

    def headers(self) -> Iterator[tuple[str, Written]]:
        for name, value in self.config.headers.items():
            if value is not None:
                yield name.lower(), Written(value.strip(), ("headers", name))

    @property
    def content_type(self) -> str:
        return str(dict(self.headers()).get("content-type", Written("", ())).source).partition(";")[0].lower()

    @property
    def body_key(self) -> str | None:
        keys = ("body", "form", "multipart", "content")
        return next((key for key in keys if getattr(self.config, key, None) is not None), None)


def named(parameters: dict[str, Any], key: str) -> Iterator[tuple[str, Written]]:
    """Those of a query or a form."""
    return ((name, Written(value, (key, name))) for name, value in parameters.items())
