"""Peak memory at the default limits, when responses are large, many or unread."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator

from gateway.model.root import LimitsConfig
from loadtests.load import Check, Client, head_of, hits, read_body
from loadtests.rig import MIB, Rig, Server
from loadtests.service import records


def _added_mib(gateway: Server, before: int) -> tuple[float, str]:
    peak = gateway.peak_memory()
    return (peak - before) / MIB, f"{(peak - before) / MIB:.0f} MiB, to a peak of {peak / MIB:.0f}"


async def repeated_part(rig: Rig) -> AsyncIterator[Check]:
    gateway = rig.gateway(f"""
        upstreams: {{up: {{urls: {rig.service().url}}}}}
        routes:
          - path: /
            compose:
              list: {{upstream: up, path: "/?items=1000", into: false}}
              parts: {{upstream: up, path: "/?json=2000000", each: "{{{{ steps.list }}}}", into: parts}}
        """)
    before, client = gateway.memory(), Client(gateway)
    reply = await client.send("/")
    client.close()
    added, figure = _added_mib(gateway, before)
    yield Check(
        "Memory added by one GET whose `each` repeats a 2 MB part 1,000 times",
        f"{figure}; status {reply.status}",
        "502, and under 50",
        reply.status == 502 and added < 50,
    )


async def large_parts(rig: Rig) -> AsyncIterator[Check]:
    size = 9_000_000
    gateway = rig.gateway(f"""
        upstreams: {{up: {{urls: {rig.service().url}}}}}
        routes: [{{path: /, compose: {{part: {{upstream: up, path: "/?json={size}"}}}}}}]
        """)
    before, client = gateway.memory(), Client(gateway)
    replies = await asyncio.gather(*(client.send("/") for _ in range(30)))
    added, figure = _added_mib(gateway, before)
    after = await client.send("/")
    client.close()
    statuses = Counter(reply.status for reply in replies)
    bodies = {reply.body for reply in (*replies, after) if reply.status == 200}
    is_right = [json.loads(body) for body in bodies] == [json.loads(records(size))]
    most = 1.25 * LimitsConfig().buffers_size / MIB
    yield Check(
        "Memory added by 30 concurrent requests with 9 MB parts",
        f"{figure}; {statuses[200]} served and {statuses[503]} refused",
        f"under {most:.0f}, which is 1.25x `limits.buffers`",
        is_right and added < most and statuses.keys() <= {200, 503} and statuses[200] > 0 and after.status == 200,
    )


async def stalled_readers(rig: Rig) -> AsyncIterator[Check]:
    service, size = rig.service(), 7 * MIB
    gateway = rig.gateway(f"""
        upstreams: {{up: {{urls: {service.url}}}}}
        routes: [{{path: /**, proxy: {{upstream: up}}, cache: {{ttl: 10m}}}}]
        """)
    before, client, target = gateway.memory(), Client(gateway), f"/cached?json={size}"
    await client.send(target)
    client.close()
    readers = []
    for _ in range(200):
        reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
        writer.write(head_of(target))
        readers.append((reader, writer, (await reader.readuntil(b"\r\n\r\n")).lower()))
    await asyncio.sleep(2)
    whole = 0
    for reader, writer, head in readers:
        whole += await read_body(reader, head) == records(size)
        writer.close()
    added, figure = _added_mib(gateway, before)
    yield Check(
        "Memory added by 200 stalled readers of one cached 7 MiB response",
        f"{figure}; {whole} then read it whole",
        "under 100",
        added < 100 and whole == 200 and await hits(service, "/cached") == 1,
    )
