"""A response's status and headers, as templates and functions see them."""

from typing import Any

from gateway.http.charsets import client_text
from gateway.http.messages import Response


def status_and_headers(response: Response) -> dict[str, Any]:
    """Repeated lines are joined with commas. Set-Cookie's cannot be (RFC 9110, section 5.3), so it is a list."""
    headers: dict[str, Any] = {}
    for raw_name, raw_value in response.headers:
        name, value = raw_name.decode("latin-1"), client_text(raw_value)
        if name == "set-cookie":
            headers.setdefault(name, []).append(value)
        else:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return {"status": response.status, "headers": headers}


def with_body(response: Response, body: Any) -> dict[str, Any]:
    return status_and_headers(response) | {"body": body}
