"""What the admin port remembers: incidents, requests and the timeline.

They last in Redis, or else in a SQLite file beside `store`. A record only ever gains fields, and one that must change
takes a table with a new version in its name. Variables' values are hidden before anything is stored.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from gateway.admin.incidents import Incidents
from gateway.admin.outlines import Outcome, Outlines
from gateway.admin.report import Reporter
from gateway.admin.requests import SharedRequests
from gateway.admin.timeline import Timeline
from gateway.http.context import Context
from gateway.resilience import clock
from gateway.runtime.gateway import Gateway
from gateway.store.file_backend import FileBackend
from gateway.store.replicated import Backend
from gateway.store.retrying import Retrying
from gateway.telemetry.requests import Json, RecordedRequest

INTERVAL = 1
CLOSE_TIMEOUT = 1


class Past:
    def __init__(self, gateway: Gateway, reporter: Reporter, shared: Sequence[Backend]) -> None:
        store = gateway.config.store
        path = store.with_name(f"{store.stem}.incidents{store.suffix}")
        self._files = [] if gateway.redis else [FileBackend(path, "incidents")]
        self._is_shared = bool(shared)
        self._lasting = lasting = [Retrying(each) for each in (*shared, *self._files)]
        shared = lasting[: len(shared)]
        # A replacement worker has the name of the one that it replaces, and must not overwrite its records.
        key = f"{reporter.key}/{clock.now():.3f}"
        self.incidents = Incidents(gateway, key, shared, lasting)
        self.requests = SharedRequests(gateway, reporter.key, key, shared, lasting)
        self.timeline = Timeline(reporter.events, key, lasting, lambda text: gateway.config.variables.hide(text))
        self._outlines = Outlines(key, lasting)
        self._gateway = gateway
        gateway.requests.on_record = self._note

    def _note(self, recorded: RecordedRequest, context: Context, status: int) -> None:
        variables, outcome = self._gateway.config.variables.compared, context.outcome
        route = variables.hide(context.route) if variables.uses else context.route
        upstreams = tuple(sorted(self.incidents.tracker.note(recorded, route, context, status)))
        reason = outcome.reason or next((mark.reason for mark in outcome.degraded), None)
        self._outlines.by_kind[recorded.kind].add(recorded.id, Outcome(route or None, status, reason, upstreams))

    async def publish_and_wait(self) -> None:
        await asyncio.sleep(INTERVAL)
        await self._publish(has_stopped=False)

    async def close(self) -> None:
        """A store that hangs must not hold up the exit."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self._publish(has_stopped=True)
                for file in self._files:
                    await file.close()

    async def _publish(self, *, has_stopped: bool) -> None:
        for backend in self._lasting:
            await backend.catch_up()
        await self.timeline.publish(has_stopped=has_stopped)
        await self.requests.publish()
        await self.incidents.publish(has_stopped=has_stopped)
        await self._outlines.publish()

    async def find(self, request_id: str) -> Json | None:
        """The latest request with this id, or else its outline, with the incidents that it was part of."""
        for wait in (0, INTERVAL * 1.5)[: 1 + self._is_shared]:  # another process may be about to publish it
            await asyncio.sleep(wait)
            recorded, outline = await self.requests.find(request_id), await self._outlines.find(request_id)
            if found := recorded or outline:
                second, upstreams = (outline["at"], outline["upstreams"]) if outline else (0, ())
                return found | {"incidents": await self.incidents.of_request(request_id, second, upstreams)}
        return None
