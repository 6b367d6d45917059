"""What differs between one request's `expect` and what happened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from logging import LogRecord
from typing import Any

from gateway.core.types import duration_text
from gateway.http.charsets import header_texts
from gateway.model.root import Config
from gateway.tools.simulation import ClientResponse
from gateway.tools.test.format import Expect, ExpectedCall
from gateway.tools.test.matching import (
    Call,
    Difference,
    call_differences,
    differences,
    goes_to,
    header_differences,
    shown,
    value_of,
)
from gateway.tools.test.stubs import names_of


@dataclass
class Seen:
    """What the client and the upstreams saw of one request."""

    request: str
    response: ClientResponse | None
    """None if it never came."""
    calls: list[Call]
    """Every attempt, in order, with those that could not connect."""
    log: list[LogRecord]

    @property
    def status(self) -> int | None:
        """None if no response ever came."""
        return self.response.status if self.response else None

    @property
    def headers(self) -> dict[str, str]:
        """By name, in lower case."""
        return header_texts(self.response.headers) if self.response else {}

    @property
    def body(self) -> Any:
        """As JSON, or else as text."""
        return value_of(self.response.body, self.response.headers) if self.response else None

    @property
    def degraded(self) -> list[str]:
        """The names in Gateway-Degraded, sorted."""
        marks = self.headers.get("gateway-degraded", "").split(",")
        return sorted({mark.partition(";")[0].strip() for mark in marks if mark})


def judge(expect: Expect, seen: Seen, config: Config) -> Iterator[Difference]:
    if (response := seen.response) is None:
        yield (), "no response ever came"
        return
    if expect.status != response.status:
        yield ("status",), f"expected {expect.status}, got {response.status}"
    yield from header_differences(expect.headers, response.headers)
    if "body" in expect.model_fields_set:
        yield from differences(expect.body, seen.body, expect.exact, ("body",))
    if expect.degraded is not None and set(expect.degraded) != set(seen.degraded):
        yield ("degraded",), f"expected {shown(expect.degraded)}, got {shown(seen.degraded)}"
    if expect.within is not None and round(response.seconds, 6) > expect.within:
        yield ("within",), f"expected {duration_text(expect.within)} at most, took {duration_text(response.seconds)}"
    if expect.calls is not None:
        yield from _calls(expect.calls, seen.calls, config)


def _calls(wanted: Sequence[ExpectedCall], calls: Sequence[Call], config: Config) -> Iterator[Difference]:
    """A call that could not connect was not sent, so it may be listed or left out."""
    names = {name: names_of(config, name) for name in {call.upstream for call in calls}}
    near = [
        [at for at, each in enumerate(wanted) if each.upstream in names[call.upstream] and goes_to(each, call)]
        for call in calls
    ]
    fitting = [[at for at in near[n] if not any(call_differences(wanted[at], call))] for n, call in enumerate(calls)]
    paired: dict[int, int] = {}
    order = sorted(range(len(calls)), key=lambda n: not calls[n].was_sent)
    left = [n for n in order if not _pair(n, fitting, paired, set())]
    for at, each in enumerate(wanted):
        if at in paired:
            continue
        if (closest := next((n for n in left if at in near[n]), None)) is None:
            yield ("calls", at), f"expected {each.upstream} {each.method} {each.path}, and it was not sent"
        else:
            left.remove(closest)
            yield from ((("calls", at, *keys), text) for keys, text in call_differences(each, calls[closest]))
    yield from ((("calls",), f"{calls[n]} was sent, and is not listed") for n in left if calls[n].was_sent)


def _pair(call: int, fitting: Sequence[Sequence[int]], paired: dict[int, int], tried: set[int]) -> bool:
    """Give the call an entry, moving others if need be, so that a loose entry cannot take a stricter one's call."""
    for at in sorted(fitting[call], key=paired.__contains__):
        if at not in tried:
            tried.add(at)
            if at not in paired or _pair(paired[at], fitting, paired, tried):
                paired[at] = call
                return True
    return False
