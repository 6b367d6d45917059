"""What the upstream serves, what is requested, and what each response must be."""

from typing import Any, NamedTuple

RESTAURANT: dict[str, Any] = {
    "id": 1,
    "cnpj": "98444252000104",
    "nome": "Long Fu",
    "descricao": "O melhor da China aqui do seu lado.",
    "cep": "70238500",
    "endereco": "ShC/SUL COMERCIO LOCAL QD 404-BL D LJ 17-ASA SUL",
    "taxaDeEntregaEmReais": 6,
    "tempoDeEntregaMinimoEmMinutos": 40,
    "tempoDeEntregaMaximoEmMinutos": 25,
    "aprovado": True,
    "tipoDeCozinha": {"id": 1, "nome": "Chinesa"},
}
DISTANCE: dict[str, Any] = {"restauranteId": 1, "distancia": 9.71}
RECORDS = 80
"""In a part of 20 KB."""


def _record(number: int, kind: str) -> dict[str, Any]:
    """About 250 bytes of JSON, with decimals, accents and nesting."""
    return {
        "id": number,
        "name": f"{kind} de pão de queijo nº {number}",
        "price": (1099 + number % 80 * 37) / 100,
        "available": number % 3 > 0,
        "product_id": number * 7 % RECORDS + 1,
        "tags": ["almoço", "promoção"],
        "seller": {"city": "São João", "rating": 4.75, "location": {"lat": -15.793889, "lon": -47.882778}},
        "note": None,
    }


def _records(kind: str, count: int = RECORDS) -> list[dict[str, Any]]:
    return [_record(number, kind) for number in range(1, count + 1)]


ORDERS, PRODUCTS = _records("Pedido"), _records("Porção")
FILES: dict[str, Any] = {"orders": ORDERS, "products": PRODUCTS} | {
    f"{name}-{kb}": {name: _records(kind, RECORDS * kb // 20), f"{name}_page": 1}
    for name, kind in (("orders", "Pedido"), ("products", "Porção"))
    for kb in (20, 200, 2000)
}
"""The upstream serves each at /parts/NAME."""


class Workload(NamedTuple):
    path: str
    expected: Any
    method: str = "GET"
    """Each POST has an Idempotency-Key of its own."""


def merge(kb: int) -> Workload:
    return Workload(f"/merged/{kb}", FILES[f"orders-{kb}"] | FILES[f"products-{kb}"])


def page(kb: int) -> Workload:
    products, orders = FILES[f"products-{kb}"]["products"], FILES[f"orders-{kb}"]["orders"]
    menu = sorted((each for each in products if each["available"]), key=lambda each: each["price"])
    expected = {
        "user": "ann",
        "restaurant": RESTAURANT,
        "menu": [_picked(each) | {"city": each["seller"]["city"]} for each in menu],
        "large_orders": [_picked(each) for each in orders if each["price"] > 25],
        "open_orders": sum(each["available"] for each in orders),
    }
    return Workload(f"/page/{kb}", expected)


def _picked(record: dict[str, Any]) -> dict[str, Any]:
    return {key: record[key] for key in ("id", "name", "price")}


PROXY = Workload("/restaurants/1", RESTAURANT)
TWO_CALLS = Workload("/composed/71503510/1", RESTAURANT | DISTANCE)
CHECKOUT = Workload("/checkout/7", RESTAURANT | DISTANCE, "POST")
UNRECORDED_CHECKOUT = CHECKOUT._replace(path="/unrecorded/7")
PICK = Workload("/picked", {name: [_picked(each) for each in FILES[name]] for name in ("orders", "products")})
JOIN = Workload("/joined", {"orders": [order | {"product": PRODUCTS[order["product_id"] - 1]} for order in ORDERS]})
