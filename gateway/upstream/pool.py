"""The endpoints of one upstream, as a handler that makes one attempt.

An attempt that cannot connect moves on to the next endpoint within the same timeout, since nothing was sent.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from gateway.http.errors import BadStatus, ConnectFailed, NoEndpoint, UpstreamError, cause_in_words
from gateway.http.messages import Handler, Request, Response
from gateway.http.streams import Stream
from gateway.upstream.blame import failure_behind
from gateway.upstream.endpoint import Ejection, Endpoint
from gateway.upstream.transport import Address, ConnectionOptions, Transport

Balance: TypeAlias = Callable[[Sequence[Endpoint]], Endpoint]
log = logging.getLogger("gateway.upstream")

RECENT = 10
"""Seconds for which an endpoint's last success or failure says something about its health."""


def round_robin(endpoints: Sequence[Endpoint]) -> Endpoint:
    """Smooth weighted round robin: a heavy endpoint's picks are spread out instead of consecutive."""
    chosen, total = endpoints[0], 0
    for endpoint in endpoints:
        endpoint.credit += endpoint.weight
        total += endpoint.weight
        if endpoint.credit > chosen.credit:
            chosen = endpoint
    chosen.credit -= total
    return chosen


def least_in_flight(endpoints: Sequence[Endpoint]) -> Endpoint:
    """Pick the endpoint with the fewest in-flight calls relative to its weight. Ties use round robin."""
    least = min(endpoint.in_flight / endpoint.weight for endpoint in endpoints)
    return round_robin([endpoint for endpoint in endpoints if endpoint.in_flight / endpoint.weight == least])


BALANCERS: dict[str, Balance] = {"round_robin": round_robin, "least_in_flight": least_in_flight}


@dataclass(slots=True)
class Pool:
    name: str
    options: ConnectionOptions
    connect: Callable[[Address, ConnectionOptions], Transport]
    balance: Balance
    ejection: Ejection | None
    timeout: float | None
    endpoints: list[Endpoint] = field(default_factory=list)
    _layers: Callable[[Handler], Handler] = lambda send: send

    def update(self, weights: Mapping[Address, int]) -> None:
        """Use these addresses from now on. One that stays keeps its connections and its health."""
        known = {endpoint.address: endpoint for endpoint in self.endpoints}
        self.endpoints = [
            known.pop(address) if address in known else self._new_endpoint(address) for address in weights
        ]
        for endpoint in self.endpoints:
            endpoint.weight = weights[endpoint.address]
        for gone in known.values():
            gone.transport.close()

    def use_layers(self, layers: Callable[[Handler], Handler]) -> None:
        """Wrap each endpoint in these layers from now on."""
        self._layers = layers
        for endpoint in self.endpoints:
            endpoint.handler = layers(endpoint.send)

    def _new_endpoint(self, address: Address) -> Endpoint:
        endpoint = Endpoint(self.name, address, self.options, self.connect(address, self.options), self.ejection)
        endpoint.handler = self._layers(endpoint.send)
        return endpoint

    def close(self) -> None:
        """Drop idle connections. Requests that began before a reload still finish here."""
        for endpoint in self.endpoints:
            endpoint.transport.close()

    async def attempt(self, request: Request) -> Response:
        if (endpoint := self._choose(request, ())) is None:
            raise NoEndpoint
        request.context.outcome.attempts += 1
        loop = asyncio.get_running_loop()
        began, sent = loop.time(), request
        unreachable: tuple[Endpoint, ...] = ()
        while True:
            try:
                response = await endpoint.handler(sent)
                break
            except BaseException as error:
                endpoint.end()
                local = endpoint.local_failure(error, began, self._timeout_of(request))
                if local is None and isinstance(error, UpstreamError):
                    self._blame(endpoint, error)
                elif hung := failure_behind(error):
                    self._blame(endpoint, hung)
                unreachable += (endpoint,)
                if not isinstance(error, ConnectFailed) or (endpoint := self._choose(request, unreachable)) is None:
                    if local is None:
                        raise
                    try:
                        raise local from error
                    finally:
                        del local  # its traceback keeps this frame
                if error.time_left < math.inf:
                    sent = replace(request, timeout=max(error.time_left, 1e-9))
        response.origin = endpoint.origin
        if isinstance(response.body, bytes):
            endpoint.end()
        else:
            response.when_closed(endpoint.end)
        if response.status >= 500:
            raise self._blame(endpoint, BadStatus(response))
        endpoint.succeeded(loop.time())
        return response

    def _timeout_of(self, request: Request) -> float:
        """The longest that an attempt takes when the loop does not lag. An upload goes at the client's pace."""
        return math.inf if isinstance(request.body, Stream) else request.timeout or self.timeout or math.inf

    def _choose(self, request: Request, unreachable: Collection[Endpoint]) -> Endpoint | None:
        """The endpoint for this call, which it holds until `end`."""
        endpoint = self.endpoints[0] if len(self.endpoints) == 1 else self._balanced(request, unreachable)
        if endpoint is None or not endpoint.healthy or endpoint in unreachable:
            return None
        request.tried.append(endpoint)
        endpoint.begin()
        return endpoint

    def _balanced(self, request: Request, unreachable: Collection[Endpoint]) -> Endpoint | None:
        now = asyncio.get_running_loop().time()
        usable = [endpoint for endpoint in self.endpoints if endpoint.healthy and endpoint not in unreachable]
        # Ejection and earlier attempts are preferences: any endpoint is better than none.
        usable = [endpoint for endpoint in usable if now >= endpoint.trial_at] or usable
        return self.balance([each for each in usable if each not in request.tried] or usable) if usable else None

    def _blame(self, endpoint: Endpoint, error: UpstreamError) -> UpstreamError:
        now = asyncio.get_running_loop().time()
        cause = cause_in_words(error)
        if now - endpoint.failed_at > RECENT:  # one line for a whole run of failures
            extra = {"fields": {"reason": error.reason}, "subject": self.name, "is_repeat": endpoint.streak > 0}
            log.warning("%s failed: %s", endpoint.name, cause, extra=extra)
        endpoint.failed(now, cause, alone=len(self.endpoints) == 1)
        # Failures are often quicker than successes, so an endpoint that is still working on a call counts as good too.
        error.isolated = any(
            other.healthy and other.failed_at < now - RECENT and (other.succeeded_at > now - RECENT or other.in_flight)
            for other in self.endpoints
        )
        return error
