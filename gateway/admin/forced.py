"""A record of the forced breakers that a restart would forget, so that the dashboard can say when one has."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from math import inf

import msgspec

from gateway.resilience import clock
from gateway.resilience.breaker import Mode
from gateway.runtime.gateway import Gateway
from gateway.store.records import Row, Store
from gateway.store.replicated import Record
from gateway.store.sqlite_store import SqliteStore

log = logging.getLogger("gateway.admin")

_INDEX = "forced"
_MOST = 1000


class _Forced(Record):
    """Its key is the upstream's name."""

    mode: Mode


class ForcedBreakers:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        store = gateway.config.store
        self._file = store.with_name(f"{store.stem}.breakers{store.suffix}")
        self._before_start: list[_Forced] = []

    async def load(self) -> None:
        if self._file.is_file():
            async with self._store() as store:
                rows = await store.listed(_INDEX, inf, _MOST)
                self._before_start = [msgspec.json.decode(row, type=_Forced) for row in rows]

    async def record(self, name: str, mode: Mode, at: float) -> None:
        """The file is made only for a command that Redis does not keep."""
        redis = self._gateway.redis
        if self._file.is_file() or (mode != "auto" and (redis is None or redis.is_down)):
            value = msgspec.json.encode(_Forced(name, at, mode))
            row = Row(value, expires=clock.now()) if mode == "auto" else Row(value, listed_in=_INDEX, at=at)
            async with self._store() as store:
                await store.swap(name, await store.get(name), row)

    def dropped(self, applied: Mapping[str, float]) -> dict[str, Mode]:
        """The modes that were forced before this process started, for the breakers that have had no command since."""
        return {
            each.key: each.mode
            for each in self._before_start
            if applied.get(f"breaker {each.key}", 0) < each.at
            and (upstream := self._gateway.upstreams.get(each.key))
            and upstream.breaker
        }

    @asynccontextmanager
    async def _store(self) -> AsyncIterator[Store]:
        """A file that cannot be used must not keep an operator from forcing a breaker."""
        store = SqliteStore(self._file)
        try:
            yield store
        except (OSError, msgspec.MsgspecError) as error:
            log.warning("the record of forced breakers cannot be used: %s", error)
        finally:
            await store.close()
