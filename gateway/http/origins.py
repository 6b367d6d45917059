"""Whether a page on another origin sent a request. A browser sends a form, with its cookies, whichever page asks."""

from gateway.http.context import Slot
from gateway.http.messages import Request, header

IS_INVITED = Slot[bool](is_inherited=True)
"""Whether `cors` would have let the page send the same request with JSON, which takes a preflight."""


def foreign_origin(request: Request) -> bytes | None:
    origin = header(request.headers, b"origin")
    if origin is None or header(request.headers, b"sec-fetch-site") == b"same-origin":
        return None
    return None if origin.partition(b"://")[2] == request.context.origin.authority.lower() else origin


def may_send_forms(request: Request) -> bool:
    return foreign_origin(request) is None or bool(IS_INVITED.get(request.context))
