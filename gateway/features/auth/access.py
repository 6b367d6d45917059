"""Checks a caller's claims against what a route requires, whatever credential they came from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.http.caller import Claims, claim, nested
from gateway.http.errors import ClientError
from gateway.http.reasons import FORBIDDEN
from gateway.templates.expression import BadValue, Expression
from gateway.values import as_text

_SPACE_SEPARATED = ("scope", "scp")  # RFC 8693, section 4.2, and Microsoft Entra's name for it


def is_scope(name: str) -> bool:
    """Whether the claim's text is a list, with spaces between its members."""
    return name.rpartition(".")[2] in _SPACE_SEPARATED


def _members(value: Any, splits: bool) -> set[str]:
    """A claim's values as text, since a value from the environment has no other type."""
    if splits and isinstance(value, str):
        return set(value.split(" "))
    members = value if isinstance(value, list) else [value]
    return {as_text(member) for member in members if not isinstance(member, dict | list | None)}


@dataclass(frozen=True)
class Access:
    roles: Collection[str]
    roles_claim: Expression
    claims: Sequence[tuple[str, Collection[str]]]
    """Each claim's name, and the values of which it must have one."""

    def check(self, claims: Claims) -> None:
        """For a token. Raises ClientError."""
        if not self.allows(claims):
            raise ClientError(FORBIDDEN, headers=[(b"www-authenticate", b'Bearer error="insufficient_scope"')])

    def allows(self, claims: Claims) -> bool:
        has_claims = all(
            _members(claim(claims, name), is_scope(name)).intersection(allowed) for name, allowed in self.claims
        )
        return has_claims and (not self.roles or self._granted(claims).issuperset(self.roles))

    def _granted(self, claims: Claims) -> set[str]:
        try:
            granted = self.roles_claim.evaluate(claims)
        except BadValue:
            return set()
        # With `role || scope`, it depends on the token which of the two gave the value.
        scopes = (nested(claims, read) for read in self.roles_claim.reads if read and read[-1] in _SPACE_SEPARATED)
        return _members(granted, granted in scopes)
