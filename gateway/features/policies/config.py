"""The settings of policies."""

import inspect
from copy import deepcopy
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from gateway.core.python import Function, reference_to
from gateway.core.types import Duration, Section, default
from gateway.resilience import Cache, Policy


class PolicyConfig(Section):
    """A policy of your own, written in Python."""

    python: Function
    """A subclass of `gateway.resilience.Policy`, or a function that returns an instance of one."""
    arguments: Annotated[dict[str, Any], Field(alias="with", repr=False)] = default({})
    """The keyword arguments to call it with."""
    timeout: Duration = default("30s")
    """The time that it may take before the call that it wraps, and again after it."""

    def create(self) -> Policy:
        policy: Policy = self.python(**deepcopy(self.arguments))
        return policy

    @model_validator(mode="after")
    def _creates_a_policy(self) -> Self:
        name = reference_to(self.python)
        try:
            policy: object = self.create()
        except (Exception, SystemExit) as error:
            cause = self._masked(f"{type(error).__name__}: {error}")
            raise ValueError(f"{name} cannot be created: {cause}") from None
        if not isinstance(policy, Policy):
            raise ValueError(f"{name} must give an instance of gateway.resilience.Policy")
        if inspect.iscoroutinefunction(policy.wrap):
            raise ValueError(f"`wrap` of {name} must be a plain `def` that returns an async function")
        if isinstance(policy, Cache):
            raise ValueError("a response cannot be kept by this policy; use the route's `cache`")
        return self

    def _masked(self, text: str) -> str:
        """An argument may be a secret."""
        for value in sorted(_strings_in(self.arguments), key=len, reverse=True):
            text = text.replace(value, "***")
        return text


def _strings_in(value: Any) -> list[str]:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if value and isinstance(value, str) else [text for each in members for text in _strings_in(each)]
