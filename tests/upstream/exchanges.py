import asyncio
from contextlib import asynccontextmanager

from gateway.http.context import Context
from gateway.http.messages import Request
from gateway.http.streams import buffer
from gateway.upstream.httpx_transport import HttpxTransport
from gateway.upstream.native import NativeTransport
from gateway.upstream.transport import Address, ConnectionOptions


class Source:
    def pause_reading(self):
        pass

    def resume_reading(self):
        pass


@asynccontextmanager
async def opened(transport, url, link=None):
    carrier = {"native": NativeTransport, "httpx": HttpxTransport}[transport](
        Address.parse(url), link or ConnectionOptions()
    )
    try:
        yield carrier
    finally:
        carrier.close()
        await asyncio.sleep(0.001)


def call(method="GET", path=b"/", query=b"", headers=(), body=None):
    return Request(method, path, query, list(headers), body, Context(b"id"))


async def fetch(carrier, request=None):
    response = await carrier.send(request or call())
    response.body = await buffer(response.body, 2**24)
    return response
