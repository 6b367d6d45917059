"""Logins in the store, and the provider's logouts that end them. Each method raises OSError if the store is down."""

import math
from collections.abc import Callable
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from gateway.features.login.config import LoginConfig
from gateway.features.login.provider import Tokens
from gateway.features.login.sealing import Seal
from gateway.http.caller import Claims
from gateway.http.messages import digest
from gateway.resilience import clock
from gateway.store.records import Row, Store

UNSTATED_LIFETIME = 3600
"""Seconds, for an access token that can be refreshed and does not say when it expires."""
REFRESH_AHEAD = 60
_ENDED = b"ended"
_ENDED_FOR = 120
"""Seconds in which a logout that is tried again still finds the login, and tells the other processes."""
_MAX_TRIES = 100


class Login(msgspec.Struct, frozen=True, kw_only=True):
    """Times are seconds since the epoch."""

    claims: Claims
    id_token: str
    nonce: str
    issued: float
    """When the provider made the first ID token, by its own clock."""
    sid: str | None
    began: float
    ends: float
    used: float
    access_token: str = ""
    refresh_token: str | None = None
    expires: float = math.inf
    refresh_at: float = math.inf
    lease: bytes | None = None
    """Set while a process refreshes it. That process keeps changing it, to show that it lives."""

    def with_tokens(self, tokens: Tokens) -> Self:
        refresh_token = tokens.refresh_token or self.refresh_token
        lifetime = tokens.expires_in or (UNSTATED_LIFETIME if refresh_token else math.inf)
        expires = clock.now() + lifetime
        refresh_at = expires - min(REFRESH_AHEAD, lifetime / 4) if refresh_token else math.inf
        return replace(
            self, access_token=tokens.access_token, refresh_token=refresh_token, expires=expires, refresh_at=refresh_at
        )


class _Logout(msgspec.Struct):
    """The provider's latest logout of a session or a user. Its logins are sealed, so each looks for this itself."""

    issued: float
    received: float
    ids: list[str]

    def ends(self, login: Login) -> bool:
        """The provider's clock orders the two, and ours only within one of its seconds."""
        return (login.issued, login.began) <= (self.issued, self.received)


async def rewrite(store: Store, key: str, change: Callable[[bytes | None], Row | None]) -> None:
    """Compare and swap until it works. `change` gives None to leave the row as it is."""
    value = await store.get(key)
    for _ in range(_MAX_TRIES):
        if (row := change(value)) is None or (found := await store.swap(key, value, row)) == value:
            return
        value = found
    raise OSError("a row of the store keeps changing")


def key_of(seal: Seal) -> str:
    return "login:" + seal.derive(b"key").hex()


class Rows:
    def __init__(self, store: Store, config: LoginConfig) -> None:
        self._store, self._config = store, config
        self.use_interval = min(config.idle / 20, 300)
        """Seconds between two notes that a login was used. So it may outlast `idle` by as much."""

    def end_of(self, login: Login) -> float:
        idle_at = login.used + self.use_interval + self._config.idle
        usable_until = math.inf if login.refresh_token else login.expires
        return min(login.ends, login.began + self._config.max_age, idle_at, usable_until)

    async def add(self, seal: Seal, login: Login) -> None:
        await self._store.swap(key_of(seal), None, self._row(seal, login))

    async def read(self, seal: Seal) -> Login | None:
        if (login := self._opened(seal, await self._store.get(key_of(seal)))) is None:
            return None
        for key in self.logout_keys(login):
            if (value := await self._store.get(key)) and msgspec.json.decode(value, type=_Logout).ends(login):
                await self.end(seal)
                return None
        return login

    async def update(self, seal: Seal, change: Callable[[Login], Login]) -> Login | None:
        """The login as it then is. One that has ended stays ended."""
        result: Login | None = None

        def changed(value: bytes | None) -> Row | None:
            nonlocal result
            login = self._opened(seal, value)
            result = login and change(login)
            return None if result is None or result is login else self._row(seal, result)

        await rewrite(self._store, key_of(seal), changed)
        return result

    async def end(self, seal: Seal) -> tuple[bool, Login | None]:
        """Whether the store knew the login at all, and the login if this call ended it."""
        last: bytes | None = None

        def ended(value: bytes | None) -> Row | None:
            nonlocal last
            last = value
            # Also when it has ended: a logout that is tried again must wait for the store's replica again.
            return None if value is None else Row(_ENDED, clock.now() + _ENDED_FOR)

        await rewrite(self._store, key_of(seal), ended)
        return last is not None, self._opened(seal, last)

    def logout_keys(self, login: Login) -> list[str]:
        user = login.claims["sub"]
        return [self._key("sub", user), self._key("sid", login.sid) if login.sid else self._key("no sid", user)]

    async def note_logout(self, token: Claims) -> list[str]:
        """Returns the keys that it is noted under. A token that comes again ends no login that was made since."""
        keys = [self._key("sid", token["sid"])] if "sid" in token else []
        if "sub" in token:  # with a sid, it also ends the user's logins for which the provider named no session
            keys.append(self._key("no sid" if keys else "sub", token["sub"]))

        def noted(value: bytes | None) -> Row | None:
            last = msgspec.json.decode(value, type=_Logout) if value else _Logout(-math.inf, 0, [])
            ids = last.ids[-15:] if last.issued == token["iat"] else []
            if value and (token["iat"] < last.issued or token["jti"] in ids):
                return Row(value, last.received + self._config.max_age)  # the store's replica may still lack it
            logout = _Logout(token["iat"], clock.now(), [*ids, token["jti"]])
            return Row(msgspec.json.encode(logout), clock.now() + self._config.max_age)

        for key in keys:
            await rewrite(self._store, key, noted)
        return keys

    async def is_spent(self, nonce: str) -> bool:
        return await self._store.get(self._key("nonce", nonce)) is not None

    async def spend(self, nonce: str, seconds: float) -> bool:
        """Whether it was not spent before."""
        return await self._store.swap(self._key("nonce", nonce), None, Row(b"spent", clock.now() + seconds)) is None

    def _key(self, *parts: Any) -> str:
        return "note:" + digest(self._config.issuer, self._config.client_id, *parts).hex()

    def _row(self, seal: Seal, login: Login) -> Row:
        return Row(seal.close(b"login", msgspec.json.encode(_finite(login))), self.end_of(login))

    def _opened(self, seal: Seal, value: bytes | None) -> Login | None:
        plain = seal.open(b"login", value) if value else None
        login = msgspec.json.decode(plain, type=Login) if plain else None
        return login if login and clock.now() < self.end_of(login) else None


def _finite(login: Login) -> Login:
    """JSON has no infinity, and nothing of a login is due after its end."""
    return replace(login, expires=min(login.expires, login.ends), refresh_at=min(login.refresh_at, login.ends))
