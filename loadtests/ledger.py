"""An upstream that carries out every POST that arrives, and gives each a new number. `/books` lists them by path."""

import asyncio
import itertools
import json
from collections import defaultdict

from starlette.types import Receive, Scope, Send

books: defaultdict[str, list[int]] = defaultdict(list)
numbers = itertools.count()
DELAY = 0.05
"""So that requests are in flight whenever a replica is stopped."""


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    body: object = books if scope["path"] == "/books" else {}
    while (await receive()).get("more_body"):
        pass
    if scope["method"] == "POST":
        books[scope["path"]].append(number := next(numbers))
        body = {"number": number}
    await asyncio.sleep(DELAY)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": json.dumps(body).encode()})
