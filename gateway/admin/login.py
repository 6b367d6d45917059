"""Login's health, for the dashboard."""

from collections.abc import Mapping, Sequence

from gateway.admin.report import Report
from gateway.admin.tallies import recent_and_total
from gateway.admin.views import Json
from gateway.features.login.health import ANSWERED_AT, FAILED_AT
from gateway.features.login.reasons import LOGINS, REFRESHES
from gateway.model.root import Config

_COUNTERS = {"logins": LOGINS, "refreshes": REFRESHES}


def login_view(config: Config, reports: Sequence[Report]) -> Json | None:
    """None without `login`."""
    if config.login is None:
        return None
    recent, total = recent_and_total(reports, None, _COUNTERS.values())
    return {
        "issuer": config.login.issuer,
        "answered_at": max(report.gauges.get(ANSWERED_AT.name, 0) for report in reports),
        "failed_at": max(report.gauges.get(FAILED_AT.name, 0) for report in reports),
        "recent": _by_outcome(recent),
        "total": _by_outcome(total),
    }


def _by_outcome(counts: Mapping[str, int]) -> Json:
    return {
        name: {outcome: counts.get(counter.key(outcome), 0) for outcome in ("success", "refused", "failure")}
        for name, counter in _COUNTERS.items()
    }
