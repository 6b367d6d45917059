"""Adds up a feature's counters over routes and processes."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from gateway.admin.report import Report
from gateway.admin.views import recent_counts
from gateway.telemetry import counters


def recent_and_total(
    reports: Sequence[Report], routes: Container[str] | None, wanted: Iterable[counters.Counter]
) -> tuple[Counter[str], Counter[str]]:
    """The counts of the last WINDOW seconds, and those since each process started. None stands for every route."""
    prefixes, counted, total = tuple(each.key("") for each in wanted), [], Counter[str]()
    for report in reports:
        for route, series in report.routes.items():
            totals = series.totals if routes is None or route in routes else {}
            if counts := {key: count for key, count in totals.items() if key.startswith(prefixes)}:
                total.update(counts)
                counted.append(series)
    return recent_counts(counted), total
