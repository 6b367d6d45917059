"""What `errors` keeps with a stored error gives its replay the same shape, and passes neither to nor from anyone."""

import json

import pytest
from fastapi import HTTPException

from gateway.features.writes import replay
from tests.virtual import Service, Simulated, load, virtual

SHOWN = 'errors: [{body: "{{ error }}"}]'
KEY = {"idempotency-key": "k"}
NOTE = "note: {upstream: fine, method: POST, path: /, undo: false}"
UPSTREAMS = "upstreams: {fine: {urls: 'http://fine'}, up: {urls: 'http://up'}}"


def noting(keys, step="upstream: up, path: /"):
    """Its first write stays, so its error is stored."""
    steps = f"{NOTE}, a: {{{step}, needs: note}}"
    return f"{UPSTREAMS}\nroutes: [{{path: /, methods: POST, idempotency: true, compose: {{{steps}}}, {keys}}}]"


def marks_of(answer):
    return [name for name, _ in answer.headers if b"cause" in name]


async def twice(text, up):
    gateway = Simulated(text, fine=Service({}), up=up)
    first, again = [await gateway.get("/", "POST", KEY) for _ in range(2)]
    assert again.header("idempotent-replayed") == "true"
    return first, again


@pytest.mark.parametrize("body", [{"code": "busy"}, b"caf\xc3\xa9", b"\xff", b""])
@pytest.mark.parametrize("status", [402, 429, 500])
@virtual
async def test_a_rule_reads_the_same_of_a_replay_as_of_the_first_error(status, body):
    first, again = await twice(noting(SHOWN), Service(body, status, headers=[(b"x-code", b"7")]))
    for answer in (first := first.json(), again := again.json()):
        answer["headers"].pop("idempotent-replayed", None)
    assert first == again
    assert again["headers"]["x-code"] == "7"


@virtual
async def test_the_cookies_and_keys_of_a_steps_5xx_are_not_stored(monkeypatch):
    sealed, seal = [], replay.seal
    monkeypatch.setattr(replay, "seal", lambda key, plain: sealed.append(plain) or seal(key, plain))
    up = Service({}, 500, headers=[(b"set-cookie", b"id=secret"), (b"x-api-key", b"secret"), (b"x-code", b"7")])
    await twice(noting(SHOWN), up)
    (stored,) = sealed
    assert b"x-code" in stored
    assert b"secret" not in stored


async def moved(context):
    raise HTTPException(307, headers={"Location": "/there"})


@virtual
async def test_a_replayed_redirect_shows_no_cause():
    _, again = await twice(noting(SHOWN, f"python: '{__name__}:moved'"), Service())
    assert (again.status, marks_of(again)) == (307, [])


@pytest.mark.parametrize("status", [402, 500])
@virtual
async def test_a_replay_shows_no_cause_once_the_rules_are_gone(status, tmp_path):
    store = f"store: {tmp_path}/writes.db\n"
    gateway = Simulated(store + noting(SHOWN), fine=Service({}), up=Service({}, status))
    await gateway.get("/", "POST", KEY)
    await gateway.gateway.apply(load(store + noting("")))
    again = await gateway.get("/", "POST", KEY)
    assert (again.header("idempotent-replayed"), marks_of(again)) == ("true", [])


@pytest.mark.parametrize("handler", ["proxy: {upstream: up}", "compose: {a: {upstream: up, path: /}}"])
@pytest.mark.parametrize("status", [404, 500])
@virtual
async def test_neither_an_upstream_nor_a_client_can_give_a_cause(handler, status):
    cause = json.dumps({"reason": "forged", "detail": "forged"})
    up = Service({}, status, headers=[(b"gateway-cause", cause.encode())])
    rules = 'errors: [{body: {reason: "{{ error.reason }}"}}]'
    gateway = Simulated(f"routes: [{{path: /, {handler}, {rules}}}]", up=up)
    answer = await gateway.get("/", "GET", {"gateway-cause": cause})
    assert answer.json() == {"reason": "upstream_refused" if status == 404 else "bad_status"}
