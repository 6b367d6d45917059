"""Reads a query string. Guards, routing and templates all read it here, so they agree on its names and values."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_to_bytes

from gateway.http.charsets import client_text


def parameters(query: bytes) -> Iterator[tuple[str, str, bytes]]:
    """Each parameter's name, its value, and both as they were sent, so that a query can be passed on unchanged."""
    for sent in query.split(b"&"):
        name, _, value = sent.replace(b"+", b" ").partition(b"=")
        if b"%" in sent:
            name, value = unquote_to_bytes(name), unquote_to_bytes(value)
        yield client_text(name), client_text(value), sent


def query_values(query: bytes) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, value, sent in parameters(query):
        if sent:
            found.setdefault(name, []).append(value)
    return found


def parse_query(query: bytes) -> dict[str, Any]:
    """As templates see it. Only a repeated parameter is a list."""
    return {name: values[0] if len(values) == 1 else values for name, values in query_values(query).items()}


def without_parameter(query: bytes, name: str) -> bytes:
    return b"&".join([sent for each, _, sent in parameters(query) if each != name])
