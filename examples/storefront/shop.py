"""The storefront's services, as one application to try the guides with."""

import asyncio
from email.parser import BytesParser
from itertools import count
from pathlib import Path
from secrets import token_urlsafe
from typing import Annotated, Any
from urllib.parse import parse_qs

from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBasic, HTTPBasicCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles

app = FastAPI()
app.mount("/page", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
ANSWERS: dict[str, object] = {}
PRODUCTS = {1: "Kettle", 2: "Teapot", 3: "Green tea"}
CART = [
    {"name": "Kettle", "price": 24.9, "quantity": 1},
    {"name": "Teapot", "price": 19.99, "quantity": 1},
    {"name": "Green tea", "price": 4.35, "quantity": 3},
]
PAGE_SIZE = 2
TOKEN = token_urlsafe()
ORDERS: dict[int, dict[str, Any]] = {}
CHARGES: dict[int, dict[str, Any]] = {}
IDS = count(101)


@app.get("/users/{id}")
def user(id: int) -> object:
    return {"id": id, "full_name": f"Customer {id}", "loyalty": {"tier": "gold"}}


@app.get("/orders")
def orders(user: int) -> object:
    return [{"id": 71, "product_ids": [1, 2]}, {"id": 72, "product_ids": [2, 3]}]


@app.get("/orders/{id}")
def order(id: int) -> object:
    return {"id": id, "user": 7 if id in (71, 72) else 8}


@app.post("/photos", status_code=201)
async def add_photo(request: Request, content_type: Annotated[str, Header()]) -> object:
    """It keeps nothing, and says what it got."""
    form = BytesParser().parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode() + await request.body())
    photo = next(part for part in form.walk() if part.get_filename())
    return {"id": next(IDS), "name": photo.get_filename(), "size": len(photo.get_payload(decode=True))}


@app.get("/products")
def products(ids: str) -> object:
    return [{"id": id, "name": name} for id, name in PRODUCTS.items() if str(id) in ids.split(",")]


@app.get("/for/{user}")
def suggestions(user: int, tier: str) -> object:
    return ["Tea caddy", "Strainer"]


@app.get("/carts/{user}/lines")
def cart_lines(user: int, response: Response, page: int = 1) -> object:
    response.headers["X-Total-Count"] = str(len(CART))
    if page * PAGE_SIZE < len(CART):
        response.headers["Link"] = f'</carts/{user}/lines?page={page + 1}>; rel="next"'
    return CART[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]


@app.post("/graphql")
def offer(query: dict[str, Any]) -> object:
    """Answers the guide's one query. As in any GraphQL service, an error is a 200."""
    if query["variables"]["user"] == 13:
        return {"data": None, "errors": [{"message": "The offers database is locked."}]}
    return {"data": {"offer": {"code": "TEATIME", "discount": 5}}}


@app.post("/token")
def token(client: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> object:
    if (client.username, client.password) != ("storefront", "example-secret"):
        raise HTTPException(401)
    return {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600}


@app.post("/quotes")
async def quote(request: Request, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> object:
    if bearer.credentials != TOKEN:
        raise HTTPException(401)
    items = int(parse_qs((await request.body()).decode())["items"][0])
    return {"price": 2 + items / 2}


@app.get("/rates.xml")
def rates() -> Response:
    text = '<rates base="USD"><rate currency="EUR">0.92</rate><rate currency="GBP">0.79</rate></rates>'
    return Response(text, media_type="application/xml")


def once(key: str | None, book: dict[int, Any], entry: dict[str, Any]) -> object:
    """A repeated Idempotency-Key gets the first answer, which is what `deduplicates: true` relies on."""
    key = key or token_urlsafe()
    if key not in ANSWERS:
        id = next(IDS)
        ANSWERS[key] = book[id] = {"id": id, **entry}
    return ANSWERS[key]


@app.post("/orders", status_code=201)
async def place_order(order: dict[str, Any], idempotency_key: Annotated[str | None, Header()] = None) -> object:
    return once(idempotency_key, ORDERS, {"user": order["user"], "total": 57.44})


@app.delete("/orders/{id}", status_code=204)
async def cancel_order(id: int) -> None:
    ORDERS.pop(id, None)


@app.post("/charges", status_code=201)
async def charge(payment: dict[str, Any], idempotency_key: Annotated[str | None, Header()] = None) -> object:
    if payment["card"] == "declined":
        raise HTTPException(402, "The card was declined.")
    is_new = idempotency_key not in ANSWERS
    answer = once(idempotency_key, CHARGES, {"order": payment["order"], "amount": payment["amount"]})
    if is_new and payment["card"] == "slow":
        await asyncio.sleep(10)
    return answer


@app.delete("/charges/{id}", status_code=204)
async def refund(id: int) -> None:
    CHARGES.pop(id, None)


@app.get("/books")
async def books() -> object:
    """What the checkouts have left behind."""
    return {"orders": list(ORDERS), "charges": list(CHARGES)}
