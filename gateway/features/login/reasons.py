"""How login fails, and what it counts."""

from gateway.http.errors import ClientError
from gateway.http.reasons import UNAUTHORIZED, Reason
from gateway.telemetry.counters import Counter

LOGIN_FAILED = Reason("login_failed", 400, "The login could not be completed. Log in again.")
LOGIN_UNAVAILABLE = Reason("login_unavailable", 503, "The login provider, or the store of logins, cannot be reached.")

LOGINS = Counter("gateway_logins", "Returns from the login provider, by outcome.", ("route", "outcome"))
REFRESHES = Counter("gateway_login_refreshes", "Refreshes of a login's tokens, by outcome.", ("route", "outcome"))
LOGOUTS = Counter("gateway_logouts", "Logouts, by a browser or by the provider.", ("route",))

RETRY_AFTER = 5
"""Seconds before a provider that has failed is asked again."""


def unavailable() -> ClientError:
    return ClientError(LOGIN_UNAVAILABLE, headers=[(b"retry-after", b"%d" % RETRY_AFTER)])


def not_logged_in(login_url: str) -> ClientError:
    challenge = f'Login url="{login_url}"'.encode()  # RFC 9110, section 15.5.2 requires one
    return ClientError(UNAUTHORIZED, "A login is required.", headers=[(b"www-authenticate", challenge)])
