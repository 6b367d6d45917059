"""`statuses` on a breaker or a retry: which responses count as failures.

A 5xx is always raised as BadStatus. A 4xx that either policy lists is raised as one too, below them, and is turned
back into a response above them.
"""

from collections.abc import Collection

from gateway.core.build import Build
from gateway.http.errors import BadStatus
from gateway.http.messages import Handler, Request, Response
from gateway.model.plan import Place, UpstreamLayer


def is_exempt(error: Exception, statuses: Collection[int] | None) -> bool:
    """Whether the error is a response whose status a policy with these `statuses` does not count as a failure."""
    if not isinstance(error, BadStatus):
        return False
    return error.response.status < 500 if statuses is None else error.response.status not in statuses


class _StatusesLayer(UpstreamLayer[set[int]]):
    key = "statuses"

    @classmethod
    def read(cls, place: Place) -> set[int] | None:
        policies = filter(None, (place.section.breaker, place.section.retry))
        return {status for policy in policies for status in policy.statuses or () if status < 500} or None


class RaiseStatusesLayer(_StatusesLayer):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        statuses = self.settings

        async def raising(request: Request) -> Response:
            response = await inner(request)
            if response.status in statuses:
                raise BadStatus(response)
            return response

        return raising


class RestoreStatusesLayer(_StatusesLayer):
    def wrap(self, inner: Handler, build: Build) -> Handler:
        async def restoring(request: Request) -> Response:
            try:
                return await inner(request)
            except BadStatus as error:
                if error.response.status >= 500:
                    raise
                return error.response

        return restoring
