"""Orders and payments. `/books` shows what was done.

`app` carries out each call that arrives. `deduplicating` carries out each Idempotency-Key once, as payment APIs do.
"""

import asyncio
import json
import random
from collections import Counter

from starlette.types import Receive, Scope, Send

Answer = tuple[int, dict[str, object]]

rng = random.Random(1)
orders: dict[int, dict[str, object]] = {}
charges: Counter[str] = Counter()
answers: dict[bytes, Answer] = {}
FATES = {"paid": 70, "slow": 8, "declined": 6, "failed": 8, "hangs": 4, "paid and hangs": 4}
HANG = 3


async def charge(cart: str, order: int) -> tuple[int, bool]:
    """Its status, and whether the answer hangs."""
    (fate,) = rng.choices(list(FATES), list(FATES.values()))
    await asyncio.sleep(0.7 if fate == "slow" else 0.05)  # a slow one ends after the deadline, and within the timeout
    if fate in ("paid", "slow", "paid and hangs"):
        charges[cart] += 1
        orders[order]["paid"] = True
    return {"declined": 402, "failed": 503, "hangs": 503}.get(fate, 200), fate.endswith("hangs")


async def carry_out(scope: Scope) -> tuple[Answer, bool]:
    action, *arguments = scope["path"].split("/")[1:]
    status, body, hangs = 200, dict[str, object](), False
    if action == "orders":
        body["id"] = number = len(orders)
        request_id = dict(scope["headers"])[b"x-request-id"].decode()
        orders[number] = {"cart": arguments[0], "request_id": request_id, "paid": False, "cancelled": False}
    elif action == "cancel":
        if rng.random() < 0.1:
            status = 503
        else:
            orders[int(arguments[0])]["cancelled"] = True
    elif action == "charges":
        status, hangs = await charge(arguments[0], int(arguments[1]))
    elif action == "refund":
        order = orders[int(arguments[0])]
        charges[str(order["cart"])] -= bool(order["paid"])
        order["paid"] = False
    else:
        body = {"orders": list(orders.values()), "charges": charges}
    return (status, body), hangs


async def respond(send: Send, answer: Answer, hangs: bool) -> None:
    await asyncio.sleep(HANG if hangs else 0)
    headers = [(b"retry-after", b"1")] if answer[0] == 503 else []  # a bare 503 may come after the write was made
    await send({"type": "http.response.start", "status": answer[0], "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps(answer[1]).encode()})


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    await respond(send, *await carry_out(scope))


async def deduplicating(scope: Scope, receive: Receive, send: Send) -> None:
    """A key gets 409 while its first call runs, and is forgotten if that call did nothing and may be tried again."""
    key = dict(scope["headers"]).get(b"idempotency-key")
    if key is None:
        await app(scope, receive, send)
    elif key in answers:
        await respond(send, answers[key], False)
    else:
        answers[key] = 409, {}
        answer, hangs = await carry_out(scope)
        answers[key] = answer
        if answer[0] == 503:
            del answers[key]
        await respond(send, answer, hangs)
