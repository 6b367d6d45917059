"""The settings of match."""

import re
from typing import Self

from pydantic import model_validator

from gateway.core.types import HeaderName, Section, Text, default
from gateway.http.conditions import Conditions
from gateway.http.messages import digest


class MatchConfig(Section):
    """What a request must have, besides its path, to take this route. Each value is compared exactly."""

    headers: dict[HeaderName, Text] = default({})
    """Headers by name."""
    query: dict[str, Text] = default({})
    """Query parameters by name."""

    def conditions(self) -> Conditions:
        return Conditions(self.headers, self.query)

    @property
    def label(self) -> str:
        """For the route's name. A long value may be a secret, so a short hash stands for it."""
        pairs = sorted((name.lower(), value) for name, value in self.headers.items())
        pairs += sorted((f"?{name}", value) for name, value in self.query.items())
        return ",".join(f"{name}={_shown(value)}" for name, value in pairs)

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if not self.headers and not self.query:
            raise ValueError("expected `headers` or `query`")
        if any("{{" in value or value == "*" for value in (*self.headers.values(), *self.query.values())):
            raise ValueError("a value is compared exactly, so it cannot be a template or *")
        return self


def _shown(value: str) -> str:
    return value if re.fullmatch(r"[\w.-]{0,12}", value, re.ASCII) else f"#{digest(value).hex()[:6]}"
