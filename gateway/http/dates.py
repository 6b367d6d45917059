"""HTTP's three date formats (RFC 9110, section 5.6.7). Email's parser would accept other zones and looser forms."""

import re
from calendar import timegm
from datetime import datetime

from gateway.resilience import clock

_MONTHS = b"jan feb mar apr may jun jul aug sep oct nov dec".split()
_TIME = rb"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)"
_FORMATS = [
    re.compile(rb"[a-z]{3}, (?P<day>\d\d) (?P<month>[a-z]{3}) (?P<year>\d{4}) %b gmt" % _TIME),
    re.compile(rb"[a-z]{6,9}, (?P<day>\d\d)-(?P<month>[a-z]{3})-(?P<year>\d\d) %b gmt" % _TIME),
    re.compile(rb"[a-z]{3} (?P<month>[a-z]{3}) (?P<day>[ \d]\d) %b (?P<year>\d{4})" % _TIME),
]


def http_date(value: bytes | None) -> float | None:
    """Seconds since the epoch, or None for what is not a date."""
    found = value and next(filter(None, (form.fullmatch(value.lower()) for form in _FORMATS)), None)
    if not found:
        return None
    year, day, hour, minute, second = map(int, found.group("year", "day", "hour", "minute", "second"))
    if len(found["year"]) == 2:  # at most 50 years ahead
        year += (datetime.fromtimestamp(clock.now()).year + 50 - year) // 100 * 100
    try:
        return timegm(datetime(year, _MONTHS.index(found["month"]) + 1, day, hour, minute, min(second, 59)).timetuple())
    except ValueError:
        return None
