"""A FastAPI and a Django REST application. Run as a module, it prints the Django one's OpenAPI document as YAML."""

import datetime
import enum
import sys
from typing import Annotated, Literal

from fastapi import FastAPI, Header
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


@shop.get("/orders")
def orders(user: int, x_tenant: Annotated[str, Header()], page: int = 1) -> list[Order]: ...
@shop.post("/orders", status_code=201)
def place(order: Order) -> Order: ...
@shop.get("/orders/latest")
def latest() -> Order | None: ...
@shop.get("/orders/{id}")
def order(id: int) -> Order: ...
@shop.get("/orders/{id}.card")
def card(id: int) -> Card: ...
@shop.delete("/orders/{id}", status_code=204)
def cancel(id: int) -> None: ...
@shop.get("/health")
def health(): ...


def print_django_document():
    """Django's settings are global, so this runs in a process of its own."""
    import django
    from django.conf import settings

    framework = {
        "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
        "DEFAULT_PAGINATION_CLASS": "rest_framework.pagination.PageNumberPagination",
        "PAGE_SIZE": 10,
    }
    settings.configure(INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"], REST_FRAMEWORK=framework)
    django.setup()

    from django.contrib.auth.models import Group, User
    from drf_spectacular.generators import SchemaGenerator
    from drf_spectacular.renderers import OpenApiYamlRenderer
    from rest_framework import routers, serializers, viewsets

    router = routers.SimpleRouter()
    for model, depth in ((User, 0), (Group, 1)):
        name, meta = model.__name__, type("Meta", (), {"model": model, "fields": "__all__", "depth": depth})
        serializer = type(f"{name}Serializer", (serializers.ModelSerializer,), {"Meta": meta})
        view = type(name, (viewsets.ModelViewSet,), {"queryset": model.objects.all(), "serializer_class": serializer})
        router.register(f"{name.lower()}s", view)
    sys.stdout.buffer.write(OpenApiYamlRenderer().render(SchemaGenerator(patterns=router.urls).get_schema(public=True)))


if __name__ == "__main__":
    print_django_document()
