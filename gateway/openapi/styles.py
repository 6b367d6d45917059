"""How a list or an object is written in a parameter: OpenAPI's `style` and `explode`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

STYLES = {
    "query": ("form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject"),
    "path": ("simple", "label", "matrix"),
    "header": ("simple",),
    "cookie": ("form",),
}
"""By place, with the default first. Tabs are Swagger's `tsv`."""
_SEPARATORS = {"spaceDelimited": "%20", "pipeDelimited": "%7C", "tabDelimited": "%09"}


class Style(NamedTuple):
    """Its methods take and give text that is escaped already, so that no value can add a separator."""

    name: str
    explode: bool
    parameter: str = ""
    fields: tuple[str, ...] | None = None
    """The fields that it lists, if the parameter may be an object."""

    @classmethod
    def of(cls, written: Mapping[str, Any], place: str = "query") -> "Style":
        name = written["style"] if written.get("style") in STYLES[place] else STYLES[place][0]
        return cls(name, name == "deepObject" or written.get("explode", name == "form") is True)

    @property
    def separator(self) -> str:
        return _SEPARATORS.get(self.name, ",")

    def pairs(self, name: str, value: Sequence[str] | Mapping[str, str]) -> list[str]:
        """For a query or a form."""
        if not self.explode:
            return [f"{name}={self.separator.join(_words(value))}"] if value else []
        if not isinstance(value, Mapping):
            return [f"{name}={each}" for each in value]
        return [f"{key}={each}" for key, each in value.items()]

    def text(self, name: str, value: Sequence[str] | Mapping[str, str]) -> str:
        """For a path or a header, as in RFC 6570."""
        start = {"label": ".", "matrix": f";{name}="}.get(self.name, "")
        if not self.explode:
            return start + ",".join(_words(value))
        if not isinstance(value, Mapping):
            return start + (start or ",").join(value)
        return start[:1] + (start[:1] or ",").join(f"{key}={each}" for key, each in value.items())


Styles: TypeAlias = dict[str, dict[str, Style]]
"""By place, and then by name."""


def _words(value: Sequence[str] | Mapping[str, str]) -> Sequence[str]:
    return [word for pair in value.items() for word in pair] if isinstance(value, Mapping) else value
