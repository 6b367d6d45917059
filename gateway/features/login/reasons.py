"""How login fails, and what it counts."""

from collections.abc import Sequence

from gateway.http.errors import ClientError
from gateway.http.reasons import UNAUTHORIZED, Reason
from gateway.telemetry.counters import Counter

LOGIN_FAILED = Reason("login_failed", 400, "The login could not be completed. Log in again.")
LOGIN_UNAVAILABLE = Reason("login_unavailable", 503, "The login provider, or the store of logins, cannot be reached.")

LOGINS = Counter("gateway_logins", "Logins that ended or could not begin, by outcome.", ("route", "outcome"))
REFRESHES = Counter("gateway_login_refreshes", "Refreshes of a login's tokens, by outcome.", ("route", "outcome"))
LOGOUTS = Counter("gateway_logouts", "Logouts, by the user or by the provider.", ("route", "by"))

RETRY_AFTER = 5
"""Seconds before a provider that has failed is asked again."""


def unavailable() -> ClientError:
    return ClientError(LOGIN_UNAVAILABLE, headers=[(b"retry-after", b"%d" % RETRY_AFTER)])


def not_logged_in(login_url: str, others: Sequence[str] = ()) -> ClientError:
    """`others` are the challenges of the other credentials that would do."""
    challenge = ", ".join([f'Login url="{login_url}"', *others]).encode()  # RFC 9110, section 15.5.2 requires one
    detail = "A login, or another credential that this route takes, is required." if others else "A login is required."
    return ClientError(UNAUTHORIZED, detail, headers=[(b"www-authenticate", challenge)])
