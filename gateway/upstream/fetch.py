"""Fetches JSON documents in the background, such as a registry's instance list or a JWKS."""

import ssl
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from gateway.http.errors import system_cause
from gateway.http.messages import USER_AGENT
from gateway.http.resources import shortage_behind
from gateway.resilience.timeout import Countdown

FETCH_TIMEOUT = 3
FETCH_HEADERS = {"accept": "application/json", "user-agent": USER_AGENT}
MAX_DOCUMENT = 8 * 2**20


class NotFound(ValueError):
    """The server answered 404."""


def client_tls(ca: Path | None = None) -> ssl.SSLContext:
    """Trusts `ca`, or else the system's certificates. It verifies as curl does, on every version of Python.

    Python 3.13 turned on strict checks, which refuse a CA from a plain `openssl req -x509` for its lack of a key usage.
    """
    context = ssl.create_default_context(cafile=ca)
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


@cache
def system_tls() -> ssl.SSLContext:
    return client_tls()


async def fetch_json(url: str, tls: ssl.SSLContext | None = None) -> Any:
    """Fetch and parse `url`. Raises OSError or ValueError, whose text omits the URL since it may hold credentials."""
    import httpx  # 6 MiB, which most gateways never need

    try:
        with Countdown(FETCH_TIMEOUT):
            async with (
                httpx.AsyncClient(verify=tls or system_tls(), trust_env=False, timeout=None) as client,
                client.stream("GET", url, headers=FETCH_HEADERS) as response,
            ):
                if response.status_code != 200:
                    kind = NotFound if response.status_code == 404 else ValueError
                    raise kind(f"the answer was {response.status_code}")
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_DOCUMENT:
                        raise ValueError("the answer is too large")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise OSError(shortage_behind(error) or system_cause(error) or type(error).__name__) from None
    return msgspec.json.decode(body)
