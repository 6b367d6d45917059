"""The upstream's side of `idempotency` and `undo`. It sees every write, from a proxy, a step or a Python function."""

from collections.abc import Awaitable

from msgspec.structs import replace

from gateway.http.messages import Handler, Request, Response, header, without
from gateway.layers.context import BuildContext
from gateway.layers.layer import Place, UpstreamLayer


class _WritesLayer(UpstreamLayer[bool]):
    key = "writes"

    @classmethod
    def read(cls, place: Place) -> bool | None:
        return place.plan.guards_writes or None


class WriteKeyLayer(_WritesLayer):
    """Gives each write its own Idempotency-Key, unless it has one. It is outside the retry, so attempts share it.

    An upstream that is sent the gateway's credentials sees all callers as one, and would answer one caller's key with
    another's response. So there the client's own key is replaced too.
    """

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        name, hides_callers = self.place.name, bool(self.upstream.oauth2 or self.upstream.headers)

        def keyed(request: Request) -> Awaitable[Response]:
            writes = request.context.writes
            if writes is not None and not request.is_safe:
                key = header(request.headers, b"idempotency-key")
                if key is None or (hides_callers and key == writes.client_key):
                    others = without(request.headers, {b"idempotency-key"})
                    request = replace(request, headers=[*others, (b"idempotency-key", writes.key_for(name, request))])
            return inner(request)

        return keyed


class WriteLogLayer(_WritesLayer):
    """Notes how each attempt ended. It is inside the retry, since any one attempt can leave a doubt."""

    def wrap(self, inner: Handler, build: BuildContext) -> Handler:
        name = self.place.name

        async def logged(request: Request) -> Response:
            if (writes := request.context.writes) is None or request.is_safe:
                return await inner(request)
            write = writes.begin(name, request)
            try:
                write.note(response := await inner(request))
            except BaseException as error:
                write.note(error)
                raise
            return response

        return logged
