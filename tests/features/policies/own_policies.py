"""Policies and functions that the tests' configurations refer to."""

import asyncio

from gateway import Response
from gateway.resilience import Policy, Rejected


class Closed(Rejected):
    pass


class Quota(Policy):
    """Admits `calls` calls, and numbers them in a header each way."""

    def __init__(self, calls, name="X-Call"):
        self.calls, self.name, self.made = calls, name, 0

    def wrap(self, call):
        async def counted(request):
            if self.made >= self.calls:
                raise Closed("a secret detail", retry_after=7)
            self.made += 1
            number = {self.name: str(self.made)}
            return (await call(request.with_headers(number))).with_headers(number)

        return counted


class Canned(Policy):
    response = Response(200, [], b'{"canned": true}')

    def wrap(self, call):
        async def respond(request):
            return self.response

        return respond


async def slow(context):
    await asyncio.sleep(60)
    return {}


async def brief(context):
    await asyncio.sleep(0.01)
    return {"brief": True}


class Careless(Policy):
    """Gets a response, and then raises or returns another without closing it."""

    def __init__(self, status=None, body="new"):
        self.status, self.body = status, body.encode() if body == "new" else body

    def wrap(self, call):
        async def careless(request):
            response = await call(request)
            return Response(self.status + 0, response.headers, self.body)

        return careless


class Numbered(Policy):
    def __init__(self, number):
        self.number = int(number)

    async def wrap(self, call):
        return call


class Hangs(Policy):
    def __init__(self, after=False):
        self.after = after

    def wrap(self, call):
        async def hang(request):
            if self.after:
                await call(request)
            await asyncio.Event().wait()

        return hang
