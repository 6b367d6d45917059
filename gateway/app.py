"""The gateway as a FastAPI application that users can extend or mount."""

import asyncio
import errno
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from copy import deepcopy
from typing import Any, Literal, NamedTuple

from fastapi import FastAPI
from starlette import requests, responses
from starlette.middleware import Middleware
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.admin.docs import OfflineDocsApp
from gateway.admin.node import ClusterNode, Reload
from gateway.admin.port import admin_port
from gateway.admin.report import WorkerId
from gateway.config import Config, ConfigError, load_config
from gateway.config.own_routes import GuardedRoutes
from gateway.features.login.cookies import hide_cookies
from gateway.features.python.client import Answer, Client, UpstreamFailure
from gateway.http.context import Context, Outcome, new_request_id
from gateway.http.errors import ClientError, error_response
from gateway.http.hidden import with_hidden
from gateway.http.messages import without
from gateway.runtime.gateway import Gateway
from gateway.runtime.guards import VISIT, Refused, Visit
from gateway.server.asgi import request_of
from gateway.server.sockets import CannotStart, bind
from gateway.tools.openapi.document import add_guards, add_routes

log = logging.getLogger("gateway")

_SERVERS_OWN = frozenset({b"date", b"server"})


class _Published(NamedTuple):
    config: Config
    own_routes: dict[str, Any]
    document: dict[str, Any]


class GatewayApp(OfflineDocsApp):
    """A FastAPI application whose configured routes are answered ahead of FastAPI's router.

    A route added in Python wins over a configured `**` route, and over no other. Middleware wraps both kinds.
    """

    def __init__(self, gateway: Gateway, reload: Reload | None = None, **options: Any) -> None:
        """Use `create_app`. With `reload`, it runs under another ASGI server, and serves the admin port itself."""
        self._gateway = gateway
        self._under_other_server = reload is not None
        self._published: _Published | None = None
        self._guarded = GuardedRoutes(gateway, self)
        own_lifespan = options.pop("lifespan", None) or (lambda app: nullcontext())

        @asynccontextmanager
        async def lifespan(app: FastAPI) -> AsyncIterator[Any]:
            await self._guarded.prepare()
            await self._gateway.start()
            try:
                async with _admin(gateway, reload), own_lifespan(app) as state:
                    yield state
            finally:
                await self._gateway.stop()

        defaults: dict[str, Any] = {
            "title": "Gateway",
            "openapi_url": "/openapi.json" if gateway.config.openapi else None,
            "redoc_url": None,
            "swagger_ui_oauth2_redirect_url": None,
        }
        super().__init__(**defaults | options, lifespan=lifespan)
        self.add_exception_handler(UpstreamFailure, _problem)
        self.add_exception_handler(Refused, _refusal)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._gateway.started and scope["type"] != "lifespan":  # a mounted application is sent no lifespan
            await self._gateway.start()
        await self._dispatch(scope, receive, send)

    def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "lifespan" or self.user_middleware or (self.router.routes and self._is_own(scope, receive)):
            if self._gateway.config.login and scope["type"] != "lifespan":
                hide_cookies(scope)
            is_guarded = self._guarded.is_in_use and scope["type"] != "lifespan"
            return (self._visit if is_guarded else super().__call__)(scope, receive, send)
        return self._gateway.compiled.asgi.serve(scope, receive, _hosted(send) if self._under_other_server else send)

    async def _visit(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._guarded.prepare()
        visit = Visit(receive, send, self._gateway.config.limits.part if self._guarded.reads_body else 0)
        token = VISIT.set(visit)
        try:
            await visit.run(super().__call__, scope)
        finally:
            VISIT.reset(token)
            visit.close()

    def guards(self, **keys: Any) -> Callable[..., Awaitable[dict[str, Any] | None]]:
        """A dependency that guards a route of your own, and gives the caller's claims: `Depends(app.guards())`.

        It takes a route's `auth`, `rate_limit`, `request`, `require` and `errors`. Those that are left out come from
        the file's `defaults.route`. Raises ConfigError.
        """
        return self._guarded.guards(keys)

    def openapi(self) -> dict[str, Any]:
        """The routes added in Python, and those of the configuration in force."""
        config, own_routes, last = self._gateway.config, super().openapi(), self._published
        if last is None or last.config is not config or last.own_routes is not own_routes:
            document = add_guards(add_routes(deepcopy(own_routes), config), config, self._guarded.routes(), own_routes)
            self._published = last = _Published(config, own_routes, document)
        return last.document

    def build_middleware_stack(self) -> ASGIApp:
        """The configured routes go inside the user's middleware."""
        given = self.user_middleware
        self.user_middleware = [*given, Middleware(self._ahead_of)] if given else given
        try:
            return super().build_middleware_stack()
        finally:
            self.user_middleware = given

    def _ahead_of(self, app: ASGIApp) -> ASGIApp:
        async def choose(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan" or self._is_own(scope, receive):
                await app(scope, receive, send)
            else:
                await self._gateway.compiled.asgi.serve(with_hidden(scope), receive, _hosted(send))

        return choose

    def _is_own(self, scope: Scope, receive: Receive) -> bool:
        matches = {route.matches(scope)[0] for route in self.router.routes}
        if matches <= {Match.NONE}:
            return False
        request, compiled = request_of(scope), self._gateway.compiled
        with suppress(ClientError):  # refusing a request is up to whichever side takes it
            compiled.asgi.sanitizer.admit(request, scope, receive)
        try:
            return compiled.router.match(request).pattern.wildcard and Match.FULL in matches
        except ClientError as refusal:
            return refusal.reason != "bad_request"

    async def call(
        self,
        upstream: str,
        path: str,
        *,
        method: str = "GET",
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        form: Mapping[str, Any] | None = None,
        content: str | bytes | None = None,
        format: Literal["json", "xml"] = "json",
        forward_headers: Sequence[str] = (),
    ) -> Answer:
        """Call a configured upstream through its policies. A 4xx is an Answer, and a failure raises UpstreamFailure.

        Give at most one of `json`, `form` and `content`. A route that lets UpstreamFailure escape responds with the
        gateway's problem document. From a route with `guards`, the call is made for its caller, and sends those of the
        caller's headers that `forward_headers` names.
        """
        if not self._gateway.started:
            await self._gateway.start()
        build = self._gateway.compiled.build
        context, forwarded = Context(new_request_id()), []
        if (visit := VISIT.get(None)) and visit.request:
            names = {b"x-request-id", b"x-forwarded-for", *(name.lower().encode() for name in forward_headers)}
            context, forwarded = (
                visit.request.context.fork(),
                [each for each in visit.request.headers if each[0] in names],
            )
        elif forward_headers:
            raise ValueError("forward_headers needs a route with guards")
        client = Client(build.handler, self._gateway.config.limits.part, context, forwarded)
        return await client.call(
            upstream,
            path,
            method=method,
            query=query,
            headers=headers,
            json=json,
            form=form,
            content=content,
            format=format,
        )


def _hosted(send: Send) -> Send:
    """Leave Date and Server to the ASGI server, which adds its own whatever the response has."""

    def without_servers_own(message: Message) -> Awaitable[None]:
        if "headers" in message:
            message["headers"] = without(message["headers"], _SERVERS_OWN)
        return send(message)

    return without_servers_own


def _admin(gateway: Gateway, reload: Reload | None) -> AbstractAsyncContextManager[None]:
    if reload is None or gateway.config.admin is None:
        return nullcontext()
    try:
        sock = bind(gateway.config.admin.listen, "admin.listen")
    except CannotStart as error:
        if getattr(error.__context__, "errno", None) != errno.EADDRINUSE:
            raise
        sock = None
        log.warning(
            "the admin port %s is in use, perhaps by another worker, so this process serves without it. "
            "One admin port covers all workers only with `redis`, or under `gateway run --workers`",
            gateway.config.admin.listen,
        )
    return admin_port(ClusterNode(gateway, WorkerId.new(), None, reload), sock)


async def _problem(request: requests.Request, error: Exception) -> responses.Response:
    assert isinstance(error, UpstreamFailure)
    context = Context(new_request_id(), outcome=Outcome(upstream=error.upstream))
    problem = error_response(error, context)
    response = responses.Response(problem.body, problem.status)
    response.raw_headers = [*problem.headers, (b"x-request-id", context.request_id)]
    return response


async def _refusal(request: requests.Request, error: Exception) -> responses.Response:
    assert isinstance(error, Refused)
    response = responses.Response(error.response.body, error.response.status)
    response.raw_headers = error.response.headers
    return response


def create_app(config: str | os.PathLike[str] | Mapping[str, Any], **options: Any) -> GatewayApp:
    """The application for a configuration: a YAML file's path, or the same keys as a mapping.

    `options` go to FastAPI. Raises ConfigError.
    """
    gateway = Gateway(load_config(config))

    async def reload() -> list[str]:
        try:
            await gateway.apply(await asyncio.to_thread(load_config, config))
        except (ConfigError, OSError) as error:
            return str(error).splitlines()
        return []

    return GatewayApp(gateway, reload, **options)
