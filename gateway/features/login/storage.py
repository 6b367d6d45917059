"""The table of logins, and the work on it that must end before it is closed."""

import asyncio
from contextlib import suppress
from pathlib import Path

from gateway.resilience.tasks import Tasks
from gateway.store.records import Store, Table

TABLE = Table("logins")
SWEEP_INTERVAL = 60
MAX_WAIT = 15
"""Seconds that a request waits for a refresh. The refresh goes on without it."""


def file_beside(store: Path) -> Path:
    """A file holds one table. So the writes' file keeps its format, and neither sees the other's rows."""
    return store.with_name(f"{store.stem}.{TABLE.name}{store.suffix}")


class Storage:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.tasks = Tasks()
        self._sweeping = Tasks()

    async def start(self) -> None:
        await self.store.open()
        self._sweeping.repeat("removing ended logins", self._sweep)

    async def stop(self, timeout: float) -> None:
        """A refresh that is cut off may lose its login."""
        await self._sweeping.stop()
        await self.tasks.stop(timeout)
        await self.store.close()

    async def _sweep(self) -> None:
        await asyncio.sleep(SWEEP_INTERVAL)
        with suppress(OSError):
            await self.store.remove_expired()
