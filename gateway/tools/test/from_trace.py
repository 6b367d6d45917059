"""Writes a test from a traced request. What it expects comes from running it, since its secrets are replaced."""

import re
from asyncio import CancelledError
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import yaml

from gateway.http.caller import RENEWED_CLAIMS
from gateway.http.charsets import header_texts
from gateway.http.errors import ConnectFailed, UpstreamTimeout
from gateway.http.messages import HOP_BY_HOP, without
from gateway.http.query import parse_query
from gateway.model.root import Config
from gateway.resilience import clock
from gateway.templates.functions.times import NOW
from gateway.tools.drill.redact import query_without_secrets, text_without_secrets
from gateway.tools.test.documents import misfits
from gateway.tools.test.judging import Seen
from gateway.tools.test.matching import Call, fits
from gateway.tools.test.reading import parse_tests
from gateway.tools.test.running import Result, Runner
from gateway.tools.test.stubs import NO_STUB, names_of
from gateway.tools.trace.run import Run
from gateway.tools.trace.shown import content_of, redactor_for
from gateway.tools.trace.watch import Message, SeenCall
from gateway.values import Number, encode

Json = dict[str, Any]

_NOT_KEPT = HOP_BY_HOP | {b"date", b"server", b"content-length", b"content-encoding"}
_MAX_ROUNDS = 20
_LEFT_OUT: Any = object()


class FromTrace:
    def __init__(self, config: Config, run: Run) -> None:
        self._config, self._run, self._runner = config, run, Runner(config)
        self._redactor = redactor_for(run, number=0)

    def written(self) -> tuple[str, Result]:
        """The file, and the result of running it."""
        request, route = self._request(), self._run.route
        test: Json = {"name": f"{request['method']} {request['path']}"}
        if route and (route.uses_python or (NOW,) in self._runner.plan.facts(route).reads):
            test["now"] = datetime.fromtimestamp(clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        test |= {"request": request, "upstreams": self._stubs(), "expect": {"status": 200}}
        for _ in range(_MAX_ROUNDS):
            if not self._mend(test["upstreams"], result := self._tried(test)):
                break
        test["expect"] = self._expect(result.seen[0])
        return _as_yaml(test), self._tried(test)

    def _tried(self, test: Json) -> Result:
        return self._runner.run(*parse_tests(_as_yaml(test), "the test", self._config))

    def _hidden(self, value: Any) -> Any:
        return self._config.variables.hide(_escaped(value))

    def _clean(self, value: Any) -> Any:
        cleaned = self._redactor.clean(self._hidden(value))
        return text_without_secrets(cleaned) if isinstance(cleaned, str) else cleaned

    def _public(self, value: Any) -> Any:
        """What can be expected of a value without showing a secret."""
        return _shared(self._hidden(value), self._clean(value))

    def _message(self, message: Message) -> Json:
        headers = header_texts(without(message.headers, _NOT_KEPT), lambda value: value.decode(errors="replace"))
        content, kind = content_of(message), headers.get("content-type", "")
        is_text = isinstance(content, str) and not (message.body.startswith(b'"') and "json" in kind)
        if not is_text and kind.partition(";")[0] == "application/json":
            del headers["content-type"]
        fields = self._clean(self._redactor.without_secret_headers(headers))
        body = {"text" if is_text else "body": self._clean(content)} if message.size else {}
        return ({"headers": fields} if fields else {}) | body

    def _request(self) -> Json:
        request, context = self._run.request, self._run.seen.context
        claims, headers = context.caller.claims if context else None, dict(request.headers)
        given: Json = {"method": request.method, "path": query_without_secrets(self._clean(request.target))}
        if claims is not None and self._run.route:  # they stand for the credential
            given["claims"] = self._clean({name: each for name, each in claims.items() if name not in RENEWED_CLAIMS})
            for name in ("authorization", *self._runner.plan.facts(self._run.route).secret_headers):
                headers.pop(name.lower(), None)
        message = Message([(name.encode(), value.encode()) for name, value in headers.items()])
        message.add(request.body)
        return given | self._message(message)

    def _name(self, upstream: str) -> str:
        """A test may be on another side of a split than the trace was."""
        return names_of(self._config, upstream)[-1]

    def _place(self, method: str, target: str) -> Json:
        path, _, query = target.partition("?")
        if self._public(target) is not _LEFT_OUT and query_without_secrets(target) == target:
            return {"method": method, "path": self._hidden(target)}
        public = self._public(parse_query(query.encode()))
        return {"method": method, "path": self._clean(path)} | ({"query": public} if public else {})

    def _stubs(self) -> dict[str, list[Json]]:
        groups: dict[tuple[str, bytes], list[SeenCall]] = {}
        for call in self._run.seen.calls:
            if not call.is_for_token:
                groups.setdefault(
                    (self._name(call.upstream), encode(self._place(call.method, call.target))), []
                ).append(call)
        stubs: dict[str, list[Json]] = {}
        for (name, _), calls in groups.items():
            stubs.setdefault(name, []).extend(self._sequence(calls))
        for each in stubs.values():  # one with no query would take the calls of those that have one
            each.sort(key=lambda stub: "?" not in stub["path"] and "query" not in stub)
        return stubs

    def _sequence(self, calls: list[SeenCall]) -> Iterator[Json]:
        place, responses = self._place(calls[0].method, calls[0].target), list(map(self._response, calls))
        if all(each == responses[0] for each in responses):
            yield place | responses[0]
            return
        bodies_differ = len({bytes(call.request.body) for call in calls}) > 1
        for call, response in zip(calls, responses, strict=True):
            sent = self._public(content_of(call.request)) if bodies_differ else None
            which = ({"sent": sent} if isinstance(sent, dict) else {}) | ({} if call is calls[-1] else {"times": 1})
            yield place | which | response

    def _response(self, call: SeenCall) -> Json:
        if call.status is not None:
            return {"status": call.status} | self._message(call.response)
        is_slow = call.error is None or isinstance(call.error, UpstreamTimeout | CancelledError)
        return {"fail": "down" if isinstance(call.error, ConnectFailed) else "slow" if is_slow else "reset"}

    def _mend(self, upstreams: dict[str, list[Json]], result: Result) -> bool:
        """Whether a stub had to change. A path may hold a uuid(), and a trace makes no calls to a mirror."""
        parsed, calls = result.test.case.upstreams, result.seen[0].calls
        pairs = [
            (name, written, stub)
            for name, stubs in parsed.items()
            if not isinstance(stubs, str)
            for written, stub in zip(upstreams[name], stubs, strict=True)
        ]
        unfit = [written for name, written, stub in pairs if any(misfits(self._runner.plan, name, stub))]
        for written in unfit:
            written["unchecked"] = True
        if (missed := next((call for call in calls if call.outcome == NO_STUB), None)) is None:
            return bool(unfit)
        own, place = self._name(missed.upstream), self._place(missed.method, missed.target)
        for name, written, stub in pairs:
            if (name, stub.method) == (own, missed.method) and not any(fits(stub, call) for call in calls):
                for key in ("query", "sent"):
                    written.pop(key, None)
                written |= place
                return True
        upstreams.setdefault(own, []).append(place | {"fail": "down"})
        return True

    def _expect(self, seen: Seen) -> Json:
        body = seen.body
        if seen.headers.get("content-type") == "application/problem+json" and isinstance(body, dict):
            body = {key: each for key, each in body.items() if key not in ("type", "title", "detail", "request_id")}
        calls = [self._call(call) for call in seen.calls if call.was_sent]
        return {"status": seen.status, "degraded": seen.degraded} | self._body(body) | {"calls": calls}

    def _call(self, call: Call) -> Json:
        credential = {"headers": {"Authorization": "authorization" in call.headers or None}}
        place = self._place(call.method, call.target)
        return {"upstream": self._name(call.upstream)} | place | credential | self._body(call.body)

    def _body(self, value: Any) -> Json:
        return {} if value is None or (public := self._public(value)) is _LEFT_OUT else {"body": public}


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return value.replace("${", "$${") if isinstance(value, str) else value


def _shared(value: Any, cleaned: Any) -> Any:
    """The value, without the parts that cleaning changed."""
    if isinstance(value, dict):
        fields = {key: _shared(each, cleaned[key]) for key, each in value.items()}
        return {key: each for key, each in fields.items() if each is not _LEFT_OUT}
    if isinstance(value, list):
        items = list(map(_shared, value, cleaned))
        return _LEFT_OUT if _LEFT_OUT in items else items
    return value if value == cleaned else _LEFT_OUT


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True

    def text(self, value: str) -> Any:
        """The library writes YAML 1.1, in which 1e3 needs no quotes."""
        is_plain = re.fullmatch(r"(?:[^\W\d]|/)[\w/ .-]*", value)
        return self.represent_scalar("tag:yaml.org,2002:str", value, None if is_plain else '"')

    def number(self, value: Number) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:float", value.spelling)


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?[\d.]+[eE][-+]?\d+$"), "-0123456789")
_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Number, _Dumper.number)


def _as_yaml(test: Json) -> str:
    suite = {"version": 1, "tests": [test]}
    return str(
        yaml.dump(suite, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    )
