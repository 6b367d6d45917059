"""An API gateway that composes answers from several services, and stays fast and useful while they fail."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gateway.app import GatewayApp, create_app
    from gateway.config import ConfigError
    from gateway.features.python.client import Answer, UpstreamFailure
    from gateway.features.python.functions import StepContext
    from gateway.http.bodies import read_body
    from gateway.http.errors import UpstreamError
    from gateway.http.messages import Request, Response

__all__ = [
    "Answer",
    "ConfigError",
    "GatewayApp",
    "Request",
    "Response",
    "StepContext",
    "UpstreamError",
    "UpstreamFailure",
    "create_app",
    "read_body",
]

_MODULES = {
    "Answer": "features.python.client",
    "ConfigError": "config",
    "GatewayApp": "app",
    "Request": "http.messages",
    "Response": "http.messages",
    "StepContext": "features.python.functions",
    "UpstreamError": "http.errors",
    "UpstreamFailure": "features.python.client",
    "create_app": "app",
    "read_body": "http.bodies",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a program that wants only gateway.resilience does not load a web framework.
    if name not in _MODULES:
        raise AttributeError(f"module 'gateway' has no attribute {name!r}")
    return getattr(import_module(f"gateway.{_MODULES[name]}"), name)
