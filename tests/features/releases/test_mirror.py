import asyncio
import gzip

import pytest

from gateway.config import ConfigError
from gateway.features.releases.mirror_layer import MIRRORED
from gateway.http.errors import ConnectFailed
from tests.virtual import Service, Simulated, load, virtual

JSON = [(b"content-type", b"application/json")]
PROXY = "{path: /, deadline: 1s, proxy: {upstream: live}}"
STEP = "{path: /, deadline: 1s, compose: {a: {upstream: live, path: /, pick: n}}}"


def mirrored(live, shadow, keys="", route=PROXY):
    text = f"""
        admin: true
        upstreams:
          live: {{urls: 'http://live', headers: {{X-Key: live-key}}, mirror: {{upstream: shadow, {keys}}}}}
          shadow: {{urls: 'http://shadow'}}
        routes: [{route}]
    """
    return Simulated(text, live=live, shadow=shadow)


async def results(simulated):
    await asyncio.sleep(10)
    tallies = simulated.gateway.metrics.upstream("shadow").tallies
    return {result: count for (_, result), count in MIRRORED.read(tallies).items()}


@pytest.mark.parametrize("route", [PROXY, STEP])
@pytest.mark.parametrize(
    ("shadow", "result"),
    [
        ({"value": b'{"at": 2, "m": [1], "n": 1.0}'}, "same"),
        ({"value": gzip.compress(b'{"n":1,"m":[1]}'), "headers": [*JSON, (b"content-encoding", b"gzip")]}, "same"),
        ({"value": {"n": 1, "m": [1]}, "delay": 2}, "same"),
        ({"value": {"n": 1, "m": [True]}}, "json_differs"),
        ({"value": b"<html>"}, "json_differs"),
        ({"status": 500}, "status_differs"),
        ({"value": ConnectFailed()}, "failed"),
        ({"delay": 99}, "failed"),
    ],
)
@virtual
async def test_the_responses_are_compared_and_the_client_notices_nothing(route, shadow, result):
    live = Service({"n": 1, "m": [1], "at": 1}, headers=JSON)
    gateway = mirrored(live, Service(**{"headers": JSON} | shadow), "ignore: at", route)
    response = await gateway.get()
    assert (response.status, response.seconds, response.json()["n"]) == (200, 0, 1)
    assert await results(gateway) == {result: 1}


@virtual
async def test_copies_are_bounded():
    gateway = mirrored(Service({}), shadow := Service(delay=1), "max_concurrent: 3")
    await asyncio.gather(*(gateway.get() for _ in range(10)))
    assert await results(gateway) == {"same_status": 3, "dropped": 7}
    assert shadow.most_in_flight == 3


@pytest.mark.parametrize(("keys", "copied"), [("", []), ("methods: POST", [b"hello"]), ("methods: POST, rate: 0", [])])
@virtual
async def test_a_write_is_copied_only_if_it_is_listed(keys, copied):
    gateway = mirrored(Service({}), shadow := Service({}), keys)
    await gateway.get(method="POST", body=b"hello")
    await results(gateway)
    assert [request.body for request in shadow.requests] == copied


@virtual
async def test_a_copy_is_marked_and_has_none_of_the_upstreams_credentials():
    gateway = mirrored(Service({}), shadow := Service({}))
    await gateway.get()
    await results(gateway)
    assert (shadow.requests[0].header("gateway-mirror"), shadow.requests[0].header("x-key")) == ("true", None)


def test_an_upstream_cannot_mirror_to_itself():
    with pytest.raises(ConfigError, match="copies go to another upstream"):
        load("upstreams: {a: {urls: 'http://a', mirror: {upstream: a}}}")


@pytest.mark.parametrize("route", [PROXY, STEP])
@virtual
async def test_json_is_compared_as_text_in_its_charset(route):
    latin = Service('{"n": "é"}'.encode("latin-1"), headers=[(b"content-type", b"application/json; charset=latin-1")])
    gateway = mirrored(latin, latin, route=route)
    await gateway.get()
    assert await results(gateway) == {"same": 1}


def test_a_write_cannot_be_mirrored_to_the_service_that_takes_it():
    text = "upstreams: {a: {urls: 'http://localhost', mirror: {upstream: b, methods: %s}}, b: {urls: '%s'}}"
    load(text % ("GET", "http://localhost"))
    load(text % ("POST", "http://localhost/shadow"))
    with pytest.raises(ConfigError, match="each POST would be carried out twice"):
        load(text % ("[GET, POST]", "http://127.0.0.1:80/"))
