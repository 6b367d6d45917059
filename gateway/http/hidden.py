"""A request's header that the gateway's layers see, and the application's own routes and middleware do not."""

from starlette.types import Scope

_KEY = "gateway.hidden"


def keep_hidden(scope: Scope, name: bytes, value: bytes) -> None:
    scope[_KEY] = lambda: (name, value)  # a function, so that a scope which is printed does not show it


def with_hidden(scope: Scope) -> Scope:
    return {**scope, "headers": [*scope["headers"], scope[_KEY]()]} if _KEY in scope else scope
