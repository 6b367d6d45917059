"""The settings of require."""

from typing import Annotated

from pydantic import Field

from gateway.core.types import JsonTemplate, Section, WholeTemplate
from gateway.templates.needs import Read
from gateway.templates.template import Template


class RequirementConfig(Section):
    """A condition that a request must meet."""

    that: WholeTemplate
    """The request is refused when this is false, null or empty, or cannot be worked out."""
    status: Annotated[int, Field(ge=400, le=599)] = 403
    """The status of the refusal."""
    detail: Annotated[JsonTemplate, Field(json_schema_extra={"type": "string"})] = ""
    """What the client is told. It may have templates."""

    @property
    def reads(self) -> set[Read]:
        return Template([self.that, self.detail]).reads
