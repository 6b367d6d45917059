"""A FastAPI and a Django REST application. Run as a module, it serves the Django one, and prints its port."""

import datetime
import enum
from typing import Annotated, Literal
from wsgiref.simple_server import make_server

from fastapi import FastAPI, Header, Query
from pydantic import BaseModel, Field


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Card(BaseModel):
    kind: Literal["card"]
    digits: str


class Transfer(BaseModel):
    kind: Literal["transfer"]
    iban: str


class Order(BaseModel):
    id: int
    placed: datetime.datetime
    payment: Annotated[Card | Transfer, Field(discriminator="kind")]
    sizes: dict[str, Size]
    place: tuple[float, float] | None = None
    replaces: "Order | None" = None


shop = FastAPI()
urlpatterns = []


ORDERS = {}


@shop.get("/orders")
def orders(x_tenant: Annotated[str, Header()], id: Annotated[list[int], Query()], page: int = 1) -> list[Order]:
    return [ORDERS[each] for each in id]


@shop.post("/orders", status_code=201)
def place(order: Order) -> Order:
    ORDERS[order.id] = order
    return order


@shop.delete("/orders/{id}", status_code=204)
def cancel(id: int) -> None:
    del ORDERS[id]


@shop.get("/orders/latest")
def latest() -> Order | None: ...
@shop.get("/orders/{id}")
def order(id: int) -> Order: ...
@shop.get("/orders/{id}.card")
def card(id: int) -> Card: ...
@shop.get("/health")
def health(): ...


def serve_django():
    """Django's settings are global, so this runs in a process of its own."""
    import django
    from django.conf import settings

    framework = {
        "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
        "DEFAULT_PAGINATION_CLASS": "rest_framework.pagination.PageNumberPagination",
        "PAGE_SIZE": 10,
        "DEFAULT_AUTHENTICATION_CLASSES": [],
    }
    settings.configure(
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
        REST_FRAMEWORK=framework,
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["127.0.0.1"],
        SPECTACULAR_SETTINGS={"SERVE_INCLUDE_SCHEMA": False},
        SECRET_KEY="test",
    )
    django.setup()

    from django.contrib.auth.models import Group, User
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.urls import path
    from drf_spectacular.views import SpectacularAPIView
    from rest_framework import routers, serializers, viewsets

    router = routers.SimpleRouter()
    for model, depth in ((User, 0), (Group, 1)):
        name, meta = model.__name__, type("Meta", (), {"model": model, "fields": "__all__", "depth": depth})
        serializer = type(f"{name}Serializer", (serializers.ModelSerializer,), {"Meta": meta})
        view = type(
            name, (viewsets.ModelViewSet,), {"queryset": model.objects.order_by("id"), "serializer_class": serializer}
        )
        router.register(f"{name.lower()}s", view)
    urlpatterns.extend([*router.urls, path("schema", SpectacularAPIView.as_view())])
    call_command("migrate", verbosity=0)
    server = make_server("127.0.0.1", 0, get_wsgi_application())
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve_django()
