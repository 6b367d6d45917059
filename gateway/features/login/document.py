"""Login's own routes and its cookie, in the OpenAPI document."""

from gateway.core.document import TEXT_SCHEMA
from gateway.features.login.config import LoginConfig
from gateway.features.login.cookies import Cookies
from gateway.openapi.bundle import Json

SCHEME = "login"
_PROBLEM = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/GatewayProblem"}}}
_ERRORS = {
    "400": "The request cannot be accepted",
    "401": "There is no login",
    "403": "A page on another origin sent it",
    "503": "The provider or the store cannot be reached",
}


def security_scheme(config: LoginConfig) -> Json:
    description = f"A browser gets this cookie by loading {config.prefix}/login."
    return {"type": "apiKey", "in": "cookie", "name": Cookies(config).name.decode(), "description": description}


def _object(*texts: str, **more: object) -> Json:
    return {"type": "object", "properties": dict.fromkeys(texts, TEXT_SCHEMA), "required": list(texts), **more}


def _ok(description: str, schema: Json) -> Json:
    return {"200": {"description": description, "content": {"application/json": {"schema": schema}}}}


def _redirect(status: str, description: str) -> Json:
    return {status: {"description": description, "headers": {"Location": {"schema": TEXT_SCHEMA}}}}


def _operation(summary: str, query: list[str], responses: Json, errors: list[str], **more: object) -> Json:
    parameters = [{"name": name, "in": "query", "schema": TEXT_SCHEMA} for name in query]
    responses |= {status: {"description": _ERRORS[status], "content": _PROBLEM} for status in (*errors, "503")}
    return {"summary": summary, "tags": ["login"], "parameters": parameters, "responses": responses, **more}


def operations() -> dict[str, Json]:
    """By the last segment of the path."""
    claims = _ok("The ID token's claims", _object("iss", "sub", additionalProperties=True))
    left = _ok("Where the page should go next", _object("redirect")) | _redirect("303", "The same, for a form")
    token = {"required": True, "content": {"application/x-www-form-urlencoded": {"schema": _object("logout_token")}}}
    answer = ["code", "state", "iss", "error"]
    return {
        "login": _operation("Begin a login", ["return_to"], _redirect("302", "To the provider"), ["401"]),
        "callback": _operation("Return from the provider", answer, _redirect("302", "To `return_to`"), ["400"]),
        "user": _operation("Who is logged in", [], claims, ["401"], security=[{SCHEME: []}]),
        "logout": _operation("Log out", ["return_to"], left, ["403"], security=[{SCHEME: []}, {}]),
        "backchannel-logout": _operation(
            "The provider's notice of a logout", [], _ok("The logins have ended", _object()), ["400"], requestBody=token
        ),
    }
