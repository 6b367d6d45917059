"""Sends an exchange through a gateway with most features on, and measures the longest turn of the event loop."""

import asyncio
import time
from functools import cache
from pathlib import Path

import jwt

from gateway.config import load_config
from gateway.http.messages import Request, Response
from gateway.http.streams import buffer
from gateway.runtime.gateway import Gateway
from gateway.tools.clock import VirtualLoop
from gateway.tools.simulation import StandIn
from loadtests.fuzz.pumping import INFLATED, Exchange, exchange
from loadtests.fuzz.wire import connect

MAX_TURN = 0.1
"""Seconds of CPU time."""

_TOKEN = jwt.encode({"sub": "me", "iss": "i", "aud": "a", "exp": 2**33}, "s" * 32).encode()
SEEDS = [
    b"GET /p/a;b/%41?c=1\nOrigin: https://\xfea.\xfecorp.test.x\n\n\0"
    b'200\nCache-Control: max-age=1, a="b"\nVary: a, b\nETag: "a"\nContent-Type: text/plain; a=b\nAge: 1\n\nok',
    b'GET /p/a\nAccept-Encoding: br;q=0.5, gzip\nIf-None-Match: W/"a", "b"\nCache-Control: max-age=0\nRange: bytes=1-\n'
    b"X-Forwarded-For: 1.1.1.1, 127.0.0.2\nX-Forwarded-Prefix: /a\nX-Forwarded-Port: 81\n\n\0"
    b'302\nLocation: http://up/base/a/../b?c\nLink: </base/a>; anchor="/b"; rel="c"\nRefresh: 1; url=\'/base\'\n'
    b"Set-Cookie: a=b; Path=/base; Domain=up\nRetry-After: 1\n\n",
    b"OPTIONS /p/a\nOrigin: https://a.b.corp.test\nAccess-Control-Request-Method: PUT\nMax-Forwards: 1\n\n",
    b"GET /p/admin/a.json\nCookie: a=b; session=TOKEN\n\n\x00200\n\n{}",
    b"GET /m/1?side=b&a=%20\nX-Side: b\nX-Tenant: a\n\n",
    b"POST /guarded\nAuthorization: Bearer TOKEN\nContent-Type: application/json; charset=utf-8\n\n"
    b'{"owner":"me","a":[1.5,"\\u00e9",{}]}',
    b"POST /guarded\nAuthorization: Bearer TOKEN\nContent-Type: application/x-www-form-urlencoded\n\nowner=me&a[b]=%41",
    b'POST /typed?n=1.5e1&tag=1\nContent-Type: application/json\n\n{"email":"a@b.c","ids":[1,2],"child":{"child":{}}}',
    b'POST /typed\nContent-Type: application/json\n\n{"ids":[\xfe1000000000000000000000000\xfd,\xfe1]}',
    b'POST /c/1?n=1.5x\nContent-Type: application/json\n\n{"ids":[1,2.5e3],"a":"b"}\x00200\n\n{"a":[1]}',
    b'POST /c/1\nContent-Type: application/json\nContent-Encoding: gzip\n\n{"a":[\xfe[[]],\xfe1]}\x00200\n\n{}',
    b'GET /pages\n\n\x00200\nLink: <?page=2>; title="a"; rel="next", <a>\nContent-Type: application/json'
    b'; charset=latin1\n\n[{"id":1,"a":"[\\""}]',
    b'GET /xml\n\n\x00200\nContent-Type: text/xml\n\n<r a="b"><!--c--><d>&lt;</d><![CDATA[e]]></r>',
    b'GET /xml\n\n\x00200\n\n<!DOCTYPE r [<!ATTLIST a b CDATA "\xfecccc\xfe">]><r>\xfe<a/>\xfe</r>',
]


class _MeteredLoop(VirtualLoop):
    longest_turn = 0.0

    def _run_once(self) -> None:
        began = time.thread_time()
        super()._run_once()  # type: ignore[misc]
        self.longest_turn = max(self.longest_turn, time.thread_time() - began)


class Rig:
    def __init__(self) -> None:
        self._loop = _MeteredLoop()
        self._gateway = Gateway(load_config(Path(__file__).with_name("gateway.yaml")), {"up": StandIn(self._upstream)})

    def run(self, data: bytes, scale: float = 1, inflated: tuple[int, ...] = INFLATED) -> tuple[int, float]:
        """The status, and the seconds of the longest turn. Raises for a fault."""
        self._exchange: Exchange = exchange(data.replace(b"TOKEN", _TOKEN), scale, inflated)
        self._loop.longest_turn = 0
        status = self._loop.run_until_complete(self._send())
        assert status != 500 or self._exchange.status == 500, "the gateway failed"
        return status, self._loop.longest_turn

    async def _send(self) -> int:
        connection, wire, tasks = connect(self._gateway)
        connection.data_received(self._exchange.request)
        await asyncio.sleep(1)
        connection.connection_lost(None)
        await asyncio.sleep(60)
        assert not tasks
        return int(wire.written[9:12] or 0)

    async def _upstream(self, request: Request) -> Response:
        await asyncio.sleep(0)
        await buffer(request.body or b"", 2**24)
        _, status, headers, body = self._exchange
        return Response(status, list(headers), body)


@cache
def rig() -> Rig:
    return Rig()
