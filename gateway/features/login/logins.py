"""The life of a login: it is made, found for each request, kept fresh, and ended. A store that is down is OSError."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from gateway.features.login.cookies import new_secret
from gateway.features.login.memory import TRUST, Memory
from gateway.features.login.provider import Provider, Tokens
from gateway.features.login.refresh import Refresh, revoke
from gateway.features.login.rows import Login, Rows, key_of
from gateway.features.login.sealing import Seal
from gateway.features.login.storage import MAX_WAIT, Storage
from gateway.http.caller import Claims
from gateway.resilience import clock
from gateway.resilience.deadline import time_left

REMEMBER_FOR = 60
MAX_REFRESHES = 1000


class Logins:
    def __init__(self, storage: Storage, provider: Provider, count_refresh: Callable[[str, str], None]) -> None:
        self.provider, self.config, self.tasks = provider, provider.config, storage.tasks
        self.rows = Rows(storage.store, self.config)
        self._memory = Memory(storage.store, storage.tasks)
        self._count_refresh = count_refresh
        self._refreshes: dict[bytes, asyncio.Task[None]] = {}

    async def add(self, tokens: Tokens, claims: Claims, nonce: str) -> bytes:
        """Returns the secret for its cookie."""
        secret, now, sid = new_secret(), clock.now(), claims.get("sid")
        login = Login(
            claims=claims,
            id_token=tokens.id_token or "",
            nonce=nonce,
            issued=claims["iat"],
            sid=sid if isinstance(sid, str) else None,
            began=now,
            ends=now + self.config.max_age,
            used=now,
        )
        await self.rows.add(Seal(secret, self.config), login.with_tokens(tokens))
        return secret

    async def find(self, secret: bytes, route: str) -> Login | None:
        """The login, with an access token that has not expired. Raises OSError if none can be had just now."""
        if login := await self._memory.get(secret, clock.now()):
            return login
        login = await self._read(secret)
        if login and clock.now() >= login.refresh_at:
            refresh = self._refresh(secret, route)
            if refresh and clock.now() >= login.expires:
                await asyncio.wait([refresh], timeout=min(MAX_WAIT, time_left()))
                login = await self._read(secret)
        if login and clock.now() >= login.expires:
            raise OSError("the access token has expired, and the provider gave no other")
        return login

    async def has_ended(self, secret: bytes) -> bool:
        """Asking is no use of the login, and refreshes nothing."""
        name, now = b"watched " + secret, clock.now()  # apart from what `find` remembers, which has a fresh token
        if await self._memory.get(name, now):
            return False
        seal, position, rows = Seal(secret, self.config), self._memory.position, self.rows
        if login := await rows.read(seal):
            until = min(now + REMEMBER_FOR, rows.end_of(login))
            self._memory.put(name, login, until, [key_of(seal), *rows.logout_keys(login)], position)
        return login is None

    async def end(self, secret: bytes) -> Login | None:
        """Other processes may let it in for `TRUST` more. Returns the login, if it had not ended before."""
        seal = Seal(secret, self.config)
        was_known, login = await self.rows.end(seal)
        self._memory.forget(secret)
        if was_known:
            await self._memory.announce([key_of(seal)])
        return login

    async def log_out(self, secret: bytes) -> Login | None:
        """Returns once no process lets it in, and the provider has been asked to revoke its tokens."""
        login = await self.end(secret)
        await asyncio.gather(asyncio.sleep(TRUST), *([revoke(self.provider, login)] if login else []))
        return login

    async def log_out_all(self, token: Claims) -> None:
        """Those that the provider's logout token names."""
        await self._memory.announce(await self.rows.note_logout(token))
        await asyncio.sleep(TRUST)

    async def _read(self, secret: bytes) -> Login | None:
        seal, position, now, rows = Seal(secret, self.config), self._memory.position, clock.now(), self.rows

        def used(login: Login) -> Login:
            return replace(login, used=now) if now >= login.used + rows.use_interval else login

        if (login := await rows.read(seal)) and used(login) is not login:
            with suppress(OSError):  # a store that is full still serves the logins that it has
                login = await rows.update(seal, used)
        if login is not None:
            due = login.refresh_at if now < login.refresh_at else now + 1
            until = min(now + REMEMBER_FOR, due, login.expires, login.used + rows.use_interval, rows.end_of(login))
            self._memory.put(secret, login, until, [key_of(seal), *rows.logout_keys(login)], position)
        return login

    def _refresh(self, secret: bytes, route: str) -> asyncio.Task[None] | None:
        """It belongs to no request, so a client that leaves cannot cancel it."""

        async def refresh() -> None:
            try:
                with suppress(OSError):
                    work = Refresh(self.rows, self.provider, Seal(secret, self.config), partial(self.end, secret))
                    if outcome := await work.run():
                        self._count_refresh(route, outcome)
            finally:
                del self._refreshes[secret]
                self._memory.forget(secret)

        if secret not in self._refreshes and len(self._refreshes) < MAX_REFRESHES:
            self._refreshes[secret] = self.tasks.run("refreshing a login", refresh())
        return self._refreshes.get(secret)
