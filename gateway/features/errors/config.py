"""The settings of errors."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from gateway.core.types import HeaderLines, HeaderName, JsonTemplate, Section, WholeTemplate, default
from gateway.templates.expression import Expression
from gateway.templates.needs import Read
from gateway.templates.template import expressions_in, reads_of


def reads_error(reads: Iterable[Read], field: str) -> bool:
    return any(read[:2] in ((), ("error",), ("error", field)) for read in reads)


def _of_an_error(status: int) -> int:
    if not 400 <= status <= 599:
        raise ValueError("an error keeps a status from 400 to 599; to answer with a success, use `fallback`")
    return status


class ErrorRuleConfig(Section):
    """What the client gets for some errors. Its templates read `error`, and the request apart from its body."""

    when: WholeTemplate | None = None
    """The rule fits when this is true. Without it, the rule fits every error."""
    status: Annotated[int, AfterValidator(_of_an_error)] | None = None
    """From 400 to 599. By default the error keeps its own."""
    headers: dict[HeaderName, HeaderLines | None] = default({})
    """Headers to set, or with null to remove. The others stay."""
    body: JsonTemplate = None
    """A string is sent as text, and any other value as JSON. By default the error keeps its own."""

    @property
    def has_body(self) -> bool:
        return "body" in self.model_fields_set

    @property
    def expressions(self) -> dict[str, list[Expression]]:
        return {key: [*expressions_in(getattr(self, key))] for key in ("when", "headers", "body")}

    @property
    def reads(self) -> set[Read]:
        return reads_of(each for found in self.expressions.values() for each in found)

    @model_validator(mode="after")
    def _describes_its_own_body(self) -> Self:
        if "content-encoding" in map(str.lower, self.headers):
            raise ValueError("the gateway sets Content-Encoding; remove the header")
        return self


def _all_reachable(rules: tuple[ErrorRuleConfig, ...]) -> tuple[ErrorRuleConfig, ...]:
    if any(rule.when is None for rule in rules[:-1]):
        raise ValueError("a rule with no `when` fits every error, so those after it never apply; move it to the end")
    return rules


ErrorRules = Annotated[tuple[ErrorRuleConfig, ...], AfterValidator(_all_reachable)]
