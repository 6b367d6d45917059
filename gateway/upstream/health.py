"""Active health checks take an endpoint out of rotation before a client's request finds it broken."""

import asyncio
import logging
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from gateway.http.context import Context
from gateway.http.errors import UpstreamError, UpstreamTimeout, reason_of
from gateway.http.messages import Headers, Request
from gateway.http.streams import BUFFER_LIMIT, buffer
from gateway.resilience.timeout import Countdown
from gateway.upstream.endpoint import Endpoint
from gateway.upstream.pool import Pool
from gateway.upstream.transport import Transport

log = logging.getLogger("gateway.upstream")


@dataclass(frozen=True)
class HealthCheck:
    host: bytes | None
    headers: Headers
    path: str
    interval: float
    timeout: float
    unhealthy_after: int
    healthy_after: int
    port: int | None = None
    statuses: Collection[int] | None = None

    async def run(self, pool: Pool) -> None:
        """Check every endpoint each interval, until cancelled."""
        streak: dict[Endpoint, int] = {}  # consecutive results that contradict the endpoint's state
        while True:
            endpoints = pool.endpoints
            streaks = await asyncio.gather(*(self._check(pool, each, streak.get(each, 0)) for each in endpoints))
            streak = dict(zip(endpoints, streaks, strict=True))
            await asyncio.sleep(self.interval)

    async def _check(self, pool: Pool, endpoint: Endpoint, streak: int) -> int:
        """Returns the new streak. A check that failed through the gateway's own fault counts as nothing."""
        began = asyncio.get_running_loop().time()
        try:
            failure = await self._probe(pool, endpoint)
        except (UpstreamError, OSError) as error:
            if endpoint.local_failure(error, began, self.timeout) is not None:
                return streak
            failure = reason_of(error)
        return self._record_result(endpoint, failure, streak)

    def _record_result(self, endpoint: Endpoint, failure: str | None, streak: int) -> int:
        """Flip the endpoint's health once enough consecutive results contradict it. Returns the new streak."""
        if endpoint.healthy == (failure is None):
            return 0
        if streak + 1 < (self.unhealthy_after if endpoint.healthy else self.healthy_after):
            return streak + 1
        endpoint.healthy = failure is None
        if endpoint.healthy:
            log.info("%s is healthy", endpoint.name)
        else:
            log.warning("%s is unhealthy: %s", endpoint.name, failure)
        return 0

    @contextmanager
    def _transport(self, pool: Pool, endpoint: Endpoint) -> Iterator[Transport]:
        """The endpoint's own connections, or a connection to the other port that lasts for one check."""
        if self.port is None or self.port == endpoint.address.port:
            yield endpoint.transport
            return
        address = replace(endpoint.address, port=self.port, prefix="")
        with closing(pool.connect(address, pool.options)) as transport:
            yield transport

    async def _probe(self, pool: Pool, endpoint: Endpoint) -> str | None:
        """Send one health check. Returns what is wrong with the response, or None if it passed."""
        headers = list(({b"user-agent": b"gateway-health"} | dict(self.headers)).items())
        request = Request("GET", self.path.encode(), b"", headers, None, Context(b""), host=self.host)
        with self._transport(pool, endpoint) as transport, Countdown(self.timeout, UpstreamTimeout):
            response = await transport.send(request)
            try:
                await buffer(response.body, BUFFER_LIMIT)
            finally:
                response.close()
        return None if response.status in (self.statuses or range(200, 300)) else f"status {response.status}"
