"""One refresh at a time for a login, among all processes, since a refresh token may be good for only one.

The process that swaps a lease into the login's row calls the provider, and keeps changing the lease meanwhile. Another
takes over only once it has itself watched the lease stand still. So no two clocks are compared, and time in which the
store was down does not count.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from gateway.features.login.provider import InvalidGrant, Provider
from gateway.features.login.reasons import RETRY_AFTER
from gateway.features.login.rows import Login, Rows
from gateway.features.login.sealing import Seal
from gateway.features.login.tokens import BadToken, id_claims, require_keys
from gateway.resilience import clock

log = logging.getLogger("gateway.login")

LEASE = 8
RENEWAL = 1
POLL = 0.1
SAVE_FOR = 600
"""Seconds for which new tokens wait for a store that is down. They are the only ones that work."""

Change: TypeAlias = Callable[[Login], Login]


async def revoke(provider: Provider, login: Login) -> None:
    async def one(token: str, kind: str) -> None:
        try:
            await provider.revoke(token, kind)
        except OSError as error:
            log.warning("the login provider did not revoke a logout's %s: %s", kind.replace("_", " "), error)

    tokens = {"refresh_token": login.refresh_token, "access_token": login.access_token}
    await asyncio.gather(*(one(token, kind) for kind, token in tokens.items() if token))


class Refresh:
    def __init__(self, rows: Rows, provider: Provider, seal: Seal, end: Callable[[], Awaitable[object]]) -> None:
        self._rows, self._provider, self._seal, self._end = rows, provider, seal, end
        self._owner = os.urandom(8)

    async def run(self) -> str | None:
        """The outcome, or None if this process did not have to call the provider. Raises OSError for the store."""
        if (login := await self._acquire()) is None:
            return None
        renewing = asyncio.create_task(self._renew())
        try:
            outcome, change = await self._ask(login)
            await self._save(login, change)
        finally:
            renewing.cancel()
        return outcome

    async def _acquire(self) -> Login | None:
        time = asyncio.get_running_loop().time
        watched, since = None, time()

        def take(login: Login) -> Login:
            is_free = login.lease is None or (login.lease == watched and time() - since >= LEASE)
            return self._leased(login) if is_free and clock.now() >= login.refresh_at else login

        while (login := await self._rows.update(self._seal, take)) and login.lease is not None:
            if self._holds(login):
                return login
            if login.lease != watched:
                watched, since = login.lease, time()
            await asyncio.sleep(POLL)
        return None

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(RENEWAL)
            with suppress(OSError):
                await self._rows.update(self._seal, lambda login: self._leased(login) if self._holds(login) else login)

    def _leased(self, login: Login) -> Login:
        return replace(login, lease=self._owner + os.urandom(8))

    def _holds(self, login: Login) -> bool:
        return (login.lease or b"").startswith(self._owner)

    async def _ask(self, login: Login) -> tuple[str, Change | None]:
        """The outcome, and what becomes of the login. With None it ends."""
        assert login.refresh_token is not None
        tokens, claims = None, login.claims
        try:
            await require_keys(self._provider)
            tokens = await self._provider.refresh(login.refresh_token)
            if tokens.id_token:
                claims = await id_claims(self._provider, tokens.id_token, login.nonce, is_refreshed=True)
        except InvalidGrant:
            return "refused", None
        except (OSError, BadToken) as error:
            log.warning("a login was not refreshed at its provider: %s", error)
            kept = (tokens and tokens.refresh_token) or login.refresh_token  # the old one may be spent
            return "failure", partial(replace, refresh_token=kept, refresh_at=clock.now() + RETRY_AFTER)
        if claims["sub"] != login.claims["sub"]:
            log.warning("a login was ended, since its refreshed ID token names another user")
            return "refused", None
        new = replace(login, claims=claims, id_token=tokens.id_token or login.id_token).with_tokens(tokens)
        return "success", lambda current: replace(new, used=current.used)

    async def _save(self, old: Login, change: Change | None) -> None:
        """A process that stood still may have lost its lease. If another has saved new tokens since, those stay."""

        def is_unchanged(login: Login) -> bool:
            return (login.access_token, login.refresh_token) == (old.access_token, old.refresh_token)

        def saved(login: Login) -> Login:
            """An attempt that failed may have written them, so even with no change this waits for the replica."""
            return replace(change(login), lease=None) if change and is_unchanged(login) else replace(login)

        gives_up = asyncio.get_running_loop().time() + SAVE_FOR
        while True:
            try:
                login = await self._rows.update(self._seal, saved)
                if login is None and change is not None:  # a logout came meanwhile, and knew only the old tokens
                    await revoke(self._provider, change(old))
                elif login is not None and change is None and is_unchanged(login):
                    await self._end()
                return
            except OSError:
                if asyncio.get_running_loop().time() >= gives_up:
                    raise
                await asyncio.sleep(RENEWAL)
