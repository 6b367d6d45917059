"""The settings of writes."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from gateway.core.types import (
    Count,
    Duration,
    FieldName,
    HeaderName,
    HeaderValue,
    JsonTemplate,
    Many,
    Method,
    Off,
    PathTemplate,
    Section,
    Size,
    WholeTemplate,
    default,
)
from gateway.http.messages import SAFE
from gateway.openapi.styles import Styles
from gateway.templates.bodies import BodyTemplate, form_body, json_body
from gateway.templates.needs import Read
from gateway.templates.template import HeaderTemplates, Template
from gateway.templates.url import UrlTemplate


class IdempotencyConfig(Section):
    """Runs a write once for each Idempotency-Key, and gives a retry the same response."""

    ttl: Duration = default("24h")
    """How long a key is remembered."""
    required: bool = False
    """Refuses a write that has no key, with 400."""
    max_response: Size = default("1MiB")
    """The largest response to store. A retry of a request with a larger one gets 409, and still does not run."""
    ignore_headers: Many[FieldName] = ()
    """Request headers that may differ in a retry, and do not say who asks."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if any(name.lower() in ("authorization", "cookie") for name in self.ignore_headers):
            raise ValueError("ignoring credentials would give one user's response to another; use `auth`")
        return self


class UndoConfig(Section):
    """A call to the same upstream that takes the step's write back. Its templates can read the step's own value."""

    method: Method = "DELETE"
    """The method."""
    path: PathTemplate
    """The path, with templates."""
    query: dict[str, Any] = default({})
    """Parameters by name."""
    headers: dict[HeaderName, HeaderValue | None] = default({})
    """Headers to send, beside the step's own."""
    body: JsonTemplate = None
    """A JSON body to send."""
    form: dict[str, Any] | None = None
    """A form to send."""
    timeout: Duration = default("5s")
    """For one attempt. The route's deadline does not apply."""
    retry_for: Duration = default("1h")
    """How long it is tried, across restarts, after waits that double from 0.5 s to a minute. Then it is in doubt."""
    attempts: Count | None = None
    """Ends the tries sooner. A POST that may have arrived is sent again only to an upstream that `deduplicates`."""
    tolerate: Many[Annotated[int, Field(ge=400, le=499)]] = ()
    """4xx statuses that mean that there is nothing left to undo. For a DELETE, so does 410, and 404 after an attempt
    that may have arrived."""
    fail_when: Off[WholeTemplate] = Field(default=None, validate_default=False)
    """A 2xx with a body is a failure when this is true. By default it is the step's own."""

    def templates(self, styles: Styles | None = None) -> tuple[UrlTemplate, HeaderTemplates, BodyTemplate | None]:
        return (
            UrlTemplate(self.path, self.query, styles=styles),
            HeaderTemplates(self.headers, styles),
            self._body_template(styles),
        )

    def _body_template(self, styles: Styles | None) -> BodyTemplate | None:
        if self.form is not None:
            return form_body(self.form, styles)
        return None if self.body is None else json_body(self.body)

    @property
    def reads(self) -> set[Read]:
        sent = {read for template in self.templates() if template for read in template.reads}
        return sent | Template(self.fail_when).reads

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.method in SAFE:
            raise ValueError(f"{self.method} changes nothing, so it cannot undo a write")
        if self.body is not None and self.form is not None:
            raise ValueError("an undo sends only one of `body` and `form`")
        self.templates()
        return self
