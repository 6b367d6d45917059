"""Joins the episodes of all processes into spans of trouble.

An episode counts only the calls of its bad seconds. Each process also lists its other calls by second, so that a span
has all the calls made during it, and so that a gap with few calls is not taken for a recovery.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from gateway.admin.episodes import ENOUGH_CALLS, LONGEST_GAP, QUIET, Episode

LONGEST_SILENCE = 3600
"""Failures up to this many seconds apart belong together if no call was made between them."""
UNSETTLED = 60
"""Seconds in which another process may still tell of a failure."""


class _Calls:
    def __init__(self, by_process: Iterable[Mapping[int, int]]) -> None:
        points = sorted(point for calls in by_process for point in calls.items())
        self._seconds = [second for second, _ in points]
        self._totals = [0, *accumulate(count for _, count in points)]

    def between(self, start: int, end: int) -> int:
        return self._totals[bisect_left(self._seconds, end)] - self._totals[bisect_left(self._seconds, start)]


def merged(episodes: Iterable[Episode], calm: Sequence[Mapping[str, Mapping[int, int]]]) -> dict[str, list[Episode]]:
    """Each upstream's spans, the earliest first. `calm` has each process's calls outside bad seconds."""
    by_upstream = defaultdict(list)
    for episode in sorted(episodes, key=lambda each: each.start):
        by_upstream[episode.upstream].append(episode)
    return {name: _spans(its, _Calls(each.get(name, {}) for each in calm)) for name, its in by_upstream.items()}


def _spans(episodes: list[Episode], calm: _Calls) -> list[Episode]:
    spans: list[Episode] = []
    for episode in episodes:
        if not spans or not _continues(spans[-1], episode, calm):
            spans.append(Episode(episode.upstream, episode.start, episode.end))
        whole = spans[-1]
        whole.end = max(whole.end, episode.end)
        whole.marks |= episode.marks
        whole.add_calls(episode.calls, episode.causes)
        whole.add_requests(episode.routes, episode.samples)
    for whole in spans:
        whole.calls += calm.between(whole.start, whole.end)
    return spans


def _continues(whole: Episode, episode: Episode, calm: _Calls) -> bool:
    gap, calls = episode.start - whole.end, calm.between(whole.end, episode.start)
    if gap < QUIET or not (whole.failures and episode.failures):
        return gap < QUIET
    return calls < ENOUGH_CALLS and gap < (LONGEST_GAP if calls else LONGEST_SILENCE)


def folded(calls: Mapping[int, int], spans: Sequence[Episode], since: float) -> dict[int, int]:
    """Of the calls before `since`, only how many fell in each span and after it is needed."""
    starts, kept = [span.start for span in spans], Counter[int]()
    for second, count in calls.items():
        span = spans[index - 1] if (index := bisect_right(starts, second)) else None
        if second >= since or (span and since - LONGEST_GAP < span.end <= second):  # the span may yet grow over it
            kept[second] += count
        elif span:
            kept[span.start if second < span.end else span.end] += count
    return kept
