"""Why a response is an error, kept with it while it passes through a cache or the store of writes.

Only a route with `errors` marks its responses, and it takes the mark off again before the client sees it.
"""

from contextlib import suppress

import msgspec

from gateway.http.context import Slot
from gateway.http.messages import Response, header, without

NOTES_CAUSES = Slot[bool](is_inherited=True)
_MARK = b":cause"
"""No header that HTTP can carry has this name, so no upstream can forge the mark."""


class Cause(msgspec.Struct, omit_defaults=True):
    reason: str
    detail: str
    step: str | None = None
    upstream: str | None = None
    headers: dict[str, str] = {}
    """Those of an upstream that the response leaves out."""
    body: bytes | None = None
    """That of a step's 5xx, which the response only reports. It is empty if it could not be read."""
    is_problem: bool = False
    """Whether the response is the gateway's own problem document."""

    def mark(self, response: Response) -> None:
        response.headers = [*response.headers, (_MARK, msgspec.json.encode(self))]


def drop_cause(response: Response) -> None:
    response.headers = without(response.headers, {_MARK})


def take_cause(response: Response) -> Cause | None:
    if (mark := header(response.headers, _MARK)) is not None:
        drop_cause(response)
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(mark, type=Cause)
    return None
