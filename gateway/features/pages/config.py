"""The settings of pages."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from gateway.core.types import Count, Section, WholeTemplate, default
from gateway.templates.url import whole_expression


class PagesConfig(Section):
    """Follows a list's pages. The step's value is all of their items, in one list."""

    next: str = "link"
    """`link` for the Link header, or a template over `response` that gives the next page's URL or cursor."""
    param: str | None = None
    """The query parameter for a cursor. A template of the call can read it as `cursor` instead."""
    items: WholeTemplate = default("{{ response.body }}")
    """Where a page's items are."""
    max: Annotated[Count, Field(le=1000)] = 10
    """The most pages. A list that this cuts short is marked degraded."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.next == "link":
            if self.param is not None:
                raise ValueError("`param` carries a cursor, so `next` must be a template that gives one")
        elif "{{" not in self.next:
            raise ValueError('`next` is `link`, or a template such as "{{ response.body.next }}"')
        else:
            whole_expression(self.next)
        return self
