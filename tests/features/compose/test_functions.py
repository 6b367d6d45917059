"""A user's function cannot take the process down."""

import asyncio
import os
import signal

import pytest

from gateway.features.python.functions import MAX_THREADS
from tests.features.compose import functions
from tests.paths import ROOT
from tests.virtual import Service, composed, virtual
from tests.wire import eventually

ROUTES = f"""
    routes:
      - {{path: /hangs, compose: {{a: {{python: '{functions.__name__}:hangs', timeout: 500ms}}}}}}
      - {{path: /works, compose: {{a: {{python: '{functions.__name__}:works'}}}}}}
"""


@pytest.mark.parametrize("name", ["exits", "exits_async", "cancels", "cancels_async", "stops"])
async def test_an_exit_or_a_stray_cancellation_is_the_steps_failure(name, serve):
    step = f"{{python: '{functions.__name__}:{name}', fallback: {{fell: back}}}}"
    response = await (await serve(f"routes: [{{path: /, compose: {{a: {step}}}}}]")).get()
    assert response.body == b'{"fell":"back"}'
    assert response["gateway-degraded"] == "a;reason=internal;source=fallback"


async def test_hung_functions_hold_up_no_other_function_no_reload_and_no_exit(launch):
    gateway = await launch(ROUTES, env=os.environ | {"PYTHONPATH": str(ROOT)})
    hung = await asyncio.gather(*(gateway.get("/hangs") for _ in range(MAX_THREADS + 8)))
    assert {response.status for response in hung} == {504}
    assert b"bulkhead_full" in (await gateway.get("/hangs")).body
    assert (await gateway.get("/works")).status == 200
    gateway.process.send_signal(signal.SIGHUP)
    await eventually(lambda: "reloaded" in gateway.log)
    gateway.process.terminate()
    assert await gateway.ended() == 0


async def test_a_functions_threads_serve_again_once_they_are_free(serve):
    gateway = await serve(ROUTES)
    await asyncio.gather(*(gateway.get("/hangs") for _ in range(MAX_THREADS)))
    functions.release.set()
    for _ in range(500):
        if (status := (await gateway.get("/hangs")).status) == 200:
            break
        await asyncio.sleep(0.01)
    assert status == 200


HANGS = f"{{python: '{functions.__name__}:hangs_async'}}"


@pytest.mark.parametrize(
    ("steps", "route"),
    [
        (f"a: {HANGS}", ""),
        (f"a: {{upstream: down, path: /, fallback: {HANGS}}}", ""),
        ("a: {upstream: down, path: /, fallback: {}}", f"response: {HANGS},"),
    ],
    ids=["step", "fallback", "response"],
)
@pytest.mark.parametrize(("deadline", "seconds", "reason"), [("", 10, "timeout"), ("deadline: 1m", 60, "deadline")])
@virtual
async def test_a_function_that_hangs_has_ten_seconds_or_the_routes_deadline(steps, route, deadline, seconds, reason):
    response = await composed(steps, route + deadline, down=Service({}, 500)).get()
    assert (response.status, response.json()["reason"]) == (504, reason)
    assert response.seconds == pytest.approx(seconds)
