"""Whether the key or the token that opened a WebSocket or an event stream would still be let in."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from gateway.features.auth.access import Access
from gateway.features.auth.api_keys import ApiKeys
from gateway.http.caller import Claims
from gateway.http.errors import ClientError
from gateway.resilience import clock

if TYPE_CHECKING:
    from gateway.features.auth.tokens import Issuer

RECHECK = 30
"""Seconds between checks of a token's signature, which find a key that has left its key set."""
Place: TypeAlias = tuple[str, int]
"""A route's name, and which of its guards, since a route that is added in Python may have several."""


@dataclass(frozen=True)
class Trust:
    """What one route accepts."""

    keys: ApiKeys | None
    access: Access
    issuers: Sequence["Issuer"]

    def claims_of(self, key: bytes) -> Claims | None:
        claims = self.keys.claims_of(key) if self.keys else None
        return claims if claims is not None and self.access.allows(claims) else None

    async def expiry_of(self, token: bytes) -> float | None:
        """None if it is refused."""
        from gateway.features.auth.tokens import verify

        try:
            claims, issuer = await verify(token, self.issuers)
        except ClientError:
            return None
        return int(claims["exp"]) + issuer.leeway if issuer.access.allows(claims) else None


class Trusts:
    """Those of one configuration."""

    def __init__(self, plan: object = None) -> None:
        self._by_place: dict[Place, Trust] = {}
        self._counts: Counter[str] = Counter()

    def add(self, route: str, trust: Trust) -> Place:
        self._counts[route] += 1
        self._by_place[place := (route, self._counts[route])] = trust
        return place

    def of(self, place: Place) -> list[Trust]:
        """A route that is gone may only have another name, so then any route's word is enough."""
        return [self._by_place[place]] if place in self._by_place else [*self._by_place.values()]


class InForce:
    """A service, so that it is told when a reload leaves no route with `auth`."""

    def __init__(self) -> None:
        self._trusts = self._none = Trusts()
        self._is_stopped = False

    @property
    def trusts(self) -> Trusts:
        return self._none if self._is_stopped else self._trusts

    def use(self, trusts: Trusts) -> None:
        self._trusts = trusts

    async def start(self) -> None:
        self._is_stopped = False

    async def stop(self, timeout: float) -> None:
        self._is_stopped = True


class Admission:
    """One caller's. It is judged again only when the answer may differ, since a signature is costly to check."""

    def __init__(self, in_force: InForce, place: Place, trust: Trust, key: bytes | None, token: bytes | None) -> None:
        self._in_force, self._place, self._key, self._token = in_force, place, key, token
        self._claims = trust.claims_of(key) if key else None
        self._judged_by: Trusts | None = None
        self._due = 0.0

    async def has_ended(self) -> bool:
        trusts, now = self._in_force.trusts, asyncio.get_running_loop().time()
        if trusts is self._judged_by and (self._token is None or now < self._due):
            return False
        self._judged_by = trusts
        for trust in trusts.of(self._place):
            # Other guards, and the upstream, went by the claims that the key had.
            if self._key and trust.claims_of(self._key) != self._claims:
                continue
            if self._token is None:
                return False
            if (expiry := await trust.expiry_of(self._token)) is not None:
                self._due = now + min(RECHECK, expiry - clock.now())
                return False
        return True
