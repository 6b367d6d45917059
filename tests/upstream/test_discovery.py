import asyncio
import socket

import pytest

from tests.wire import eventually, reply


def addresses(gateway):
    return [(endpoint.address.ip, endpoint.address.port) for endpoint in gateway.upstream().pool.endpoints]


async def test_traffic_follows_a_name_to_its_addresses(proxy, upstream, monkeypatch):
    first = await upstream(reply(200, b"first"), host="127.0.0.2")
    await upstream(reply(200, b"second"), host="127.0.0.3", port=first.port)
    records, real = ["127.0.0.2"], asyncio.get_running_loop().getaddrinfo

    async def resolve(host, port, **options):
        if not records:
            raise socket.gaierror("no answer")
        return [record for ip in records for record in await real(ip, port, **options)]

    monkeypatch.setattr("gateway.upstream.discovery.resolve", resolve)
    gateway = await proxy(f"http://service.test:{first.port}", upstream="discovery: {type: dns, interval: 20ms}")
    assert (await gateway.get()).body == b"first"
    assert first.requests[0]["host"] == f"service.test:{first.port}"

    records.append("127.0.0.3")
    await eventually(lambda: len(addresses(gateway)) == 2)
    assert {(await gateway.get()).body for _ in range(2)} == {b"first", b"second"}
    assert first.connections == 1

    del records[0]
    await eventually(lambda: not first.peers)
    records.clear()
    await asyncio.sleep(0.1)
    assert {(await gateway.get()).body for _ in range(2)} == {b"second"}


async def test_a_real_name_is_resolved(proxy, upstream):
    server = await upstream()
    gateway = await proxy(f"http://localhost:{server.port}", upstream="discovery: dns")
    assert ("127.0.0.1", server.port) in addresses(gateway)
    assert {(await gateway.get()).status for _ in range(3)} == {200}


def instance(server, status="UP"):
    return {
        "hostName": "127.0.0.1",
        "app": "UP",
        "status": status,
        "port": {"$": server.port, "@enabled": "true"},
        "securePort": {"$": 443, "@enabled": "false"},
    }


def listing(instances):
    return reply(200, {"application": {"name": "UP", "instance": instances}})


@pytest.mark.parametrize("outage", [reply(500), reply(403), reply(200, b"<html>"), reply(200, {"application": 1})])
async def test_eureka_gives_the_instances_that_are_up_and_the_list_survives_an_outage(
    proxy, upstream, outage, dead_url, caplog
):
    one, two = await upstream(reply(200, b"one")), await upstream(reply(200, b"two"))
    registry = await upstream(listing([instance(one), instance(two, "OUT_OF_SERVICE")]))
    url = registry.url.replace("//", "//user:hunter2@") + "/eureka/"
    gateway = await proxy(dead_url, url, upstream="discovery: {type: eureka, interval: 20ms}")
    assert {(await gateway.get()).body for _ in range(3)} == {b"one"}
    asked = registry.requests[0]
    assert asked.target == "/eureka/apps/UP"
    assert asked["accept"] == "application/json"
    assert "authorization" in asked

    registry.behaviour, asked = outage, len(registry.requests)
    await eventually(lambda: len(registry.requests) > asked + 2)
    assert (await gateway.get()).body == b"one"
    assert caplog.text.count("discovery for up failed") == 1
    assert "hunter2" not in caplog.text

    await gateway.reload(gateway.file.read_text().split("\n", 2)[2].replace("discovery:", "timeout: 9s, discovery:"))
    assert gateway.upstream().spec.timeout == 9
    assert (await gateway.get()).body == b"one"

    registry.behaviour = listing(instance(two))
    await eventually(lambda: addresses(gateway) == [(None, two.port)])


async def test_with_the_registry_down_from_the_start_there_is_no_endpoint(proxy, dead_url):
    answer = await (await proxy(dead_url, upstream="discovery: eureka")).get()
    assert answer.status == 503
    assert answer.json()["reason"] == "no_endpoint"


async def test_a_name_that_no_longer_exists_has_no_endpoints(proxy, upstream, monkeypatch):
    async def gone(host, port):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    gateway = await proxy(await upstream(), upstream="discovery: {type: dns, interval: 20ms}")
    assert (await gateway.get()).status == 200
    monkeypatch.setattr("gateway.upstream.discovery.resolve", gone)
    await eventually(lambda: not addresses(gateway))
    assert (await gateway.get()).json()["reason"] == "no_endpoint"


def registry_of(applications):
    """Eureka's two lookups, over a dict of each application's instances."""

    async def behave(request, peer):
        kind, name = request.target.split("/")[-2:]
        if kind == "apps":
            return listing(applications[name]) if applications.get(name) else reply(404)
        matches = ([each for each in listed if each.get("vipAddress") == name] for listed in applications.values())
        return reply(200, {"applications": {"application": [{"instance": each} for each in matches if each]}})

    return behave


@pytest.mark.parametrize("emptied", [registry_of({}), reply(404)])
async def test_the_last_instance_to_deregister_gets_no_more_calls(proxy, upstream, dead_url, emptied):
    server = await upstream()
    registry = await upstream(registry_of({"UP": [instance(server)]}))
    gateway = await proxy(registry, dead_url, upstream="discovery: {type: eureka, interval: 20ms}")
    assert (await gateway.get()).status == 200
    registry.behaviour = emptied
    await eventually(lambda: not addresses(gateway))
    assert (await gateway.get()).json()["reason"] == "no_endpoint"


async def test_a_registry_that_lacks_the_service_gives_way_to_the_next(proxy, upstream):
    registries = [await upstream(registry_of(each)) for each in ({}, {"UP": [instance(await upstream())]})]
    assert (await (await proxy(*registries, upstream="discovery: eureka")).get()).status == 200


@pytest.mark.parametrize("service", ["orders", "ORDERS", "acme-orders"])
async def test_a_service_is_found_by_its_vip_address_or_its_application(proxy, upstream, service):
    server, other = await upstream(), await upstream()
    applications = {"ACME-ORDERS": [instance(server) | {"vipAddress": "orders"}], "OTHER": [instance(other)]}
    registry = await upstream(registry_of(applications))
    gateway = await proxy(registry, upstream=f"discovery: {{type: eureka, service: {service}}}")
    assert addresses(gateway) == [(None, server.port)]
    assert {each["user-agent"] for each in registry.requests} == {"resilient-gateway"}


async def test_prefer_ip_dials_the_address_and_sends_the_name(proxy, upstream):
    server = await upstream(host="127.0.0.2")
    registry = await upstream(listing([instance(server) | {"hostName": "localhost", "ipAddr": "127.0.0.2"}]))
    await (await proxy(registry, upstream="discovery: {type: eureka, prefer_ip: true}")).get()
    assert server.requests[0]["host"] == f"localhost:{server.port}"


async def test_an_instance_with_no_usable_address_does_not_hide_the_others(proxy, upstream):
    server = await upstream()
    registry = await upstream(listing([instance(server) | {"hostName": "${HOST}"}, instance(server)]))
    assert addresses(await proxy(registry, upstream="discovery: eureka")) == [(None, server.port)]
