"""`login`: adds login's own routes, and keeps its cookies from all others. `auth` asks its guard who is logged in."""

from collections.abc import Awaitable, Iterable, Iterator
from typing import TYPE_CHECKING

from gateway.core.build import Build
from gateway.core.layer import Facts, Node, Problem
from gateway.core.worst_case import Case
from gateway.features.login import document
from gateway.features.login.changes import login_changes
from gateway.features.login.config import METHODS, LoginConfig
from gateway.features.login.cookies import take_cookies, without_ours
from gateway.features.login.health import ANSWERED_AT, FAILED_AT
from gateway.features.login.reasons import LOGIN_FAILED, LOGIN_UNAVAILABLE, LOGINS, LOGOUTS, REFRESHES
from gateway.features.login.storage import TABLE, Storage, file_beside
from gateway.http.errors import BadStatus, ClientError, GatewayError
from gateway.http.messages import Handler, Request, Response
from gateway.http.reasons import METHOD_NOT_ALLOWED, Reason
from gateway.http.routing import Route, pattern
from gateway.model.plan import EdgeLayer, Plan
from gateway.openapi.bundle import Json
from gateway.store.sqlite_file import prepare_file

if TYPE_CHECKING:
    from gateway.features.login.guard import Guard


def guard_of(plan: Plan, build: Build) -> "Guard":
    from gateway.features.login.guard import Guard  # only a file with login loads cryptography and httpx
    from gateway.features.login.logins import Logins
    from gateway.features.login.provider import Provider

    config, cors, is_live = plan.config.login, plan.config.cors, plan.mode == "live"
    assert config is not None
    file = file_beside(plan.config.store) if is_live else None
    # It lasts, since a refresh that began before a reload must still be saved.
    storage = build.service("login storage", lambda: Storage(build.store(TABLE, file)), lasts=True)
    logins = build.keep(
        "logins",
        lambda: Logins(storage, Provider(config, build.tasks, is_live), build.counter(REFRESHES)),
        (config, config.ca and config.ca.read_bytes()),
    )
    health = logins.provider.health
    build.gauges |= {ANSWERED_AT: lambda: health.answered_at, FAILED_AT: lambda: health.failed_at}
    return Guard(logins, cors.origin_pattern() if cors and cors.credentials else None, plan.mode == "stubbed")


class LoginLayer(EdgeLayer[LoginConfig]):
    key = "login"
    reasons = (LOGIN_FAILED, LOGIN_UNAVAILABLE)
    metrics = (LOGINS, REFRESHES, LOGOUTS, ANSWERED_AT, FAILED_AT)
    changes = staticmethod(login_changes)

    def facts(self) -> Facts:
        return Facts(secrets=[self.settings.client_secret.get_secret_value()])

    def prepare(self) -> Iterable[tuple[int, str]]:
        if self.config.redis is None:
            prepare_file(file_beside(self.config.store))
        return ()

    def routes(self, build: Build) -> Iterator[Route]:
        from gateway.features.login.routes import Routes

        routes = Routes(guard_of(self.plan, build), build.counter(LOGINS), build.counter(LOGOUTS))
        for name, method in METHODS.items():
            path, handler = self._path(name), _only(method, getattr(routes, name.replace("-", "_")))
            yield Route(path, pattern(path), None, None, handler)

    def wrap(self, inner: Handler, build: Build) -> Handler:
        async def without_cookies(request: Request) -> Response:
            take_cookies(request)
            try:
                response = await inner(request)
            except GatewayError as error:
                error.headers = without_ours(error.headers)
                if isinstance(error, BadStatus):  # a proxy's client still gets this response
                    error.response.headers = without_ours(error.response.headers)
                raise
            response.headers = without_ours(response.headers)
            return response

        return without_cookies

    def describe(self, parent: Node, request: Request) -> None:
        take_cookies(request)
        if any(route.auth and route.auth.login for route in self.config.routes if route.name == request.context.route):
            parent.add_section(self.key, self.settings)
        elif request.context.route in self.settings.paths:
            parent.add_section(self.key, self.settings).values["redirect_uri"] = self.settings.url_of("callback")

    def fails_with(self, case: Case) -> list[Reason]:
        """`auth` gives them for the routes that take a login."""
        return []

    def add_paths(self, paths: Json, security_schemes: Json) -> None:
        security_schemes[document.SCHEME] = document.security_scheme(self.settings)
        for name, operation in document.operations().items():
            paths[self._path(name)] = {METHODS[name].lower(): operation}

    def problems(self) -> Iterator[Problem]:
        own = {pattern(path).shape for path in self.settings.paths}
        for index, route in enumerate(self.config.routes):
            if pattern(route.path).shape in own:
                yield ("routes", index, "path"), "login answers this path itself; change it, or set `login.prefix`"

    def _path(self, name: str) -> str:
        return f"{self.settings.prefix}/{name}"


def _only(method: str, handler: Handler) -> Handler:
    """The route takes every method, or the others would fall through to a `/**` proxy."""

    def handle(request: Request) -> Awaitable[Response]:
        if request.method != method or request.websocket:
            raise ClientError(METHOD_NOT_ALLOWED, headers=[(b"allow", method.encode())])
        return handler(request)

    return handle
