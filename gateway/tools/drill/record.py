"""The healthy run. It is the only one that reaches real upstreams, with each distinct read once."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from gateway.features.compose.parts import read_whole
from gateway.features.credentials.tokens import TokenSource
from gateway.http.charsets import as_utf8
from gateway.http.cookies import cookie_texts
from gateway.http.errors import FAILURES, ClientError, reason_of
from gateway.http.messages import HOP_BY_HOP, SAFE, Request, Response, without
from gateway.model.plan import Plan
from gateway.model.root import Config
from gateway.resilience.policy import discard
from gateway.runtime.gateway import Gateway
from gateway.tools.drill.file import Asked, DrillError, Recording
from gateway.tools.drill.redact import REDACTED, Redactor, query_without_secrets
from gateway.tools.drill.replay import (
    ask,
    find,
    headers_of,
    plan_of,
    rehearsal,
    response_of,
    route_for,
    sent_by,
    with_time,
)
from gateway.tools.drill.writes import is_undo
from gateway.values import decode
from gateway.values.spelling import suggestion

Saved = TypeVar("Saved", Asked, Recording)

_KEPT = frozenset({b"content-type", b"cache-control", b"cdn-cache-control", b"vary", b"link"})
_NEVER_KEPT = HOP_BY_HOP | {b"date", b"content-length"}
_FETCH_TIMEOUT = 30


class _Recorder:
    def __init__(self, plan: Plan, supplied: Sequence[Recording]) -> None:
        self._config = config = plan.config
        self.recordings = list(supplied)
        facts = plan.everywhere
        self._keeps_all = any(route.uses_python for route in config.routes) or any(
            read[:1] in ((), ("responses",)) or read[:2] in (("response",), ("response", "headers"))
            for read in facts.reads
        )
        self.redactor = Redactor(facts)
        self.problems: list[str] = []
        self.gateways: dict[str, Gateway] = {}
        self._turn = asyncio.Lock()
        self.calls: set[asyncio.Task[Recording]] = set()

    async def respond(self, name: str, request: Request) -> Response:
        if is_undo(request) and not find(self.recordings, name, request, self._config.variables):
            return Response(204, [])
        # The rehearsal's own timeout or hedge may cancel this, and the real call must still be made only once.
        call = asyncio.create_task(self._recording(name, request))
        self.calls.add(call)
        return response_of(await asyncio.shield(call))

    async def _recording(self, name: str, request: Request) -> Recording:
        async with self._turn:
            if found := find(self.recordings, name, request, self._config.variables):
                return found
            self.redactor.learn_headers(request.headers)
            self.redactor.learn_query(request.query.decode())
            path, query = request.path.decode(), query_without_secrets(request.query.decode())
            recording = Recording(upstream=name, method=request.method, path=path, query=query, sent=sent_by(request))
            if not request.is_safe and not self._config.upstreams[name].mock:
                self.problems.append(f"{request.method} {path} to {name} is a write: supply its answer with --answers")
            else:
                await self._fetch(recording, request)
            self.recordings.append(recording)
            return recording

    async def _fetch(self, recording: Recording, request: Request) -> None:
        name, call, limits = recording.upstream, f"{recording.method} {recording.path}", self._config.limits
        if name not in self.gateways:  # one for each upstream, so that only those that are called look up endpoints
            upstreams = {name: self._config.upstreams[name].model_copy(update={"mirror": None})}
            config = self._config.model_copy(update={"upstreams": upstreams, "routes": ()})
            self.gateways[name] = Gateway(config, mode="fetch")
            await self.gateways[name].start()
        build = self.gateways[name].compiled.build

        async def read(response: Response) -> None:
            response.value = await read_whole(response, limits.part)

        try:
            response = await build.handler(name)(replace(request, reader=read, timeout=_FETCH_TIMEOUT, tried=[]))
        except FAILURES as error:
            discard(error)
            self.problems.append(f"{name} must be healthy to be recorded, and {call} gave {reason_of(error)}")
            return
        recording.status = response.status
        headers = without(response.headers, _NEVER_KEPT)
        recording.headers = {
            field.decode(): response.header(field.decode()) or ""
            for field, _ in headers
            if field in _KEPT or self._keeps_all
        }
        self.redactor.learn_headers(headers)
        # An upstream may repeat in its response what the gateway identified itself with.
        self.redactor.learn([source.current for source in build.running(TokenSource)], "secret")
        try:
            recording.text = as_utf8(response.value, headers_of(recording)).decode()
        except ValueError:
            self.problems.append(f"{call} on {name} gave a body that is not text in its charset")
        with suppress(ValueError):
            recording.body, recording.text = decode(recording.text.encode()), ""


def _refuse_writes(plan: Plan, asked: Asked, supplied: Sequence[Recording]) -> None:
    config, (route, _) = plan.config, route_for(plan, asked)
    steps = (route.compose or {}).values()
    calls = [(step.upstream, step.method) for step in steps if step.writes]
    if route.proxy and asked.method not in SAFE:
        calls.append((route.proxy.upstream, asked.method))
    for name, method in calls:
        upstream = name and config.sides(name)[0]
        if upstream and config.upstreams[upstream].mock:
            continue
        if not any((each.upstream, each.method) == (upstream, method) for each in supplied):
            raise DrillError(
                f"{asked.line} sends {method} to {upstream}, and a drill never writes: supply the answer with --answers"
            )


def _with_claims(plan: Plan, asked: Asked) -> Asked:
    route, request = route_for(plan, asked)
    request.context.caller.claims, before = asked.claims, dict(request.headers)
    try:
        for layer in plan.declaring("before_drill", route):
            layer.before_drill(request)
    except ClientError as refusal:
        raise DrillError(f"{asked.line}: {refusal.detail}") from None
    taken = before.keys() - dict(request.headers)
    headers = {name: value for name, value in asked.headers.items() if name.encode() not in taken}
    return replace(asked, headers=headers, claims=request.claims)


async def record(
    config: Config, requests: Sequence[Asked], supplied: Sequence[Recording]
) -> tuple[list[Asked], list[Recording]]:
    """The requests and their upstreams' answers, both without credentials or variables' values."""
    plan = plan_of(config)
    for name in {each.upstream for each in supplied} - set(config.upstreams):
        raise DrillError(f"the supplied answers name no upstream: {name!r}{suggestion(name, config.upstreams)}")
    # A split's answers are those of its largest side.
    supplied = [replace(each, upstream=config.sides(each.upstream)[0]) for each in supplied]
    for asked in requests:
        _refuse_writes(plan, asked, supplied)
    recorder = _Recorder(plan, supplied)
    redactor = recorder.redactor
    redactor.learn_headers(
        (name.encode(), value.encode()) for asked in requests for name, value in asked.headers.items()
    )
    requests = [with_time(plan, _with_claims(plan, asked)) for asked in requests]
    try:
        for asked in requests:
            await ask(rehearsal(plan, recorder.respond), asked)
        await asyncio.gather(*recorder.calls)
    finally:
        for gateway in recorder.gateways.values():
            await gateway.stop()
    if recorder.problems:
        raise DrillError(config.variables.hide("\n".join(recorder.problems)))
    for asked in requests:
        redactor.learn(asked.body)
        redactor.learn_query(asked.target)
    redactor.learn([recording.body for recording in recorder.recordings])

    def cleaned(item: Saved, *fields: str) -> Saved:
        return replace(item, **{name: redactor.clean(config.variables.hide(getattr(item, name))) for name in fields})

    requests = [replace(asked, target=query_without_secrets(asked.target)) for asked in requests]
    recordings = [cleaned(each, "path", "query", "sent", "headers", "body", "text") for each in recorder.recordings]
    recordings.sort(key=lambda each: (each.upstream, each.path, each.query or ""))
    saved = [cleaned(asked, "target", "headers", "body", "claims") for asked in requests]
    return [_with_cookie_names(plan, *pair) for pair in zip(requests, saved, strict=True)], recordings


def _with_cookie_names(plan: Plan, asked: Asked, saved: Asked) -> Asked:
    """A cookie that a template reads must be there in a replay, though its value is not kept."""
    route, request = route_for(plan, asked)
    reads = plan.facts(route).reads
    names = [name for name in cookie_texts(request.headers) if ("cookies", name) in reads]
    if not names:
        return saved
    cookies = "; ".join(f"{name}={REDACTED}" for name in names)
    headers = {name: cookies if name.lower() == "cookie" else value for name, value in saved.headers.items()}
    return replace(saved, headers=headers)
