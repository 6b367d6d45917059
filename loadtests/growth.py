"""How costs grow with a configuration's size. Times are CPU times, which other work on the machine disturbs least."""

import asyncio
import os
import re
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from subprocess import DEVNULL, Popen
from time import sleep

import httpx

from loadtests.load import Check, Client, Reply, failed
from loadtests.rig import MIB, SOURCE, Rig, Server
from loadtests.sizes import Files

_REQUESTS = 2000
_MOST = 15
"""What ten times the size may cost, with room for the CPU's caches and for noise."""
Cost = tuple[float, int]
"""CPU seconds, and bytes of memory."""


async def many_routes(rig: Rig) -> AsyncIterator[Check]:
    """A fifth differ by path. The others have one path, and differ by host, wildcard host, header or query."""
    kinds = ["host", "wildcard", "header", "query", "path"]
    async for check in _growth(rig, Files(kinds, 300), Files(kinds, 3000)):
        yield check


async def many_keys(rig: Rig) -> AsyncIterator[Check]:
    async for check in _growth(rig, Files(["host"], 100, 10_000), Files(["host"], 100, 100_000)):
        yield check


async def _growth(rig: Rig, small: Files, large: Files) -> AsyncIterator[Check]:
    url, served, commands = rig.service().url, [], []
    for name, files in (("small", small._replace(url=url)), ("large", large._replace(url=url))):
        served.append(await _serving(rig, files, rig.folder / f"{name}-changed"))  # which leaves the next edition
        files.write(rig.folder / name)
        commands.append(files.commands(rig.folder / name, rig.folder / f"{name}-changed"))
    for measure in served[0]:
        yield _compared(measure, served[0][measure], served[1][measure], most=2 if measure == "A request" else _MOST)
    fixed = _cost_of(["key", "acme"])
    yield Check("`key`, which reads no file", f"{_seconds(fixed[0])}; {fixed[1] / MIB:.0f} MiB")
    for command in commands[0]:
        yield _compared(f"`{command}`", _cost_of(commands[0][command]), _cost_of(commands[1][command]), _MOST, fixed)


def _compared(measure: str, small: Cost, large: Cost, most: float, fixed: Cost = (0, 0)) -> Check:
    """`fixed` is the cost with no file at all, which would hide how the rest grows."""
    passed = all(
        more - base <= most * max(less - base, less / 4) for less, more, base in zip(small, large, fixed, strict=True)
    )
    figure = f"{_seconds(small[0])} and {_seconds(large[0])}"
    figure += f"; {small[1] / MIB:.0f} and {large[1] / MIB:.0f} MiB" if small[1] else ""
    return Check(measure, figure, f"within {most}x", passed)


def _seconds(time: float) -> str:
    return f"{time:.1f} s" if time >= 0.3 else f"{time * 1000:.2g} ms" if time < 0.01 else f"{time * 1000:.0f} ms"


def _cost_of(arguments: list[str]) -> Cost:
    """The peak is read from /proc, since the one that `wait4` gives starts from this process's own."""
    with Popen([sys.executable, "-m", "gateway", *arguments], stdout=DEVNULL, cwd=SOURCE) as process:
        peak = 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = 1024 * int(found[1]) if found else peak
            sleep(0.02)
    _, status, usage = ended
    if os.waitstatus_to_exitcode(status) != (arguments[0] == "diff"):  # which has changes to review
        raise RuntimeError(f"`{arguments[0]}` failed")
    return usage.ru_utime + usage.ru_stime, peak


async def _serving(rig: Rig, files: Files, folder: Path) -> dict[str, Cost]:
    port = rig.port()
    files = files._replace(top={"listen": f"127.0.0.1:{port}", "admin": {"listen": "127.0.0.1:0"}, "access_log": False})
    files.write(folder)
    gateway = rig.python(port, "gateway", "run", str(folder / "gateway.yaml"))
    gateway.wait_for_log("listening on")
    costs = {"Start": (gateway.cpu_seconds(), gateway.memory())}
    client = Client(gateway)
    await _ask_each(client, files, 100)
    began = gateway.cpu_seconds()
    await _ask_each(client, files, _REQUESTS)
    costs["A request"] = ((gateway.cpu_seconds() - began) / _REQUESTS, 0)
    for path in ("/metrics", "/overview"):
        began = gateway.cpu_seconds()
        for _ in range(3):
            httpx.get(gateway.admin_url + path, trust_env=False, timeout=60).raise_for_status()
        costs[f"GET {path}"] = (max(0.01, (gateway.cpu_seconds() - began) / 3), 0)
    files.write(folder, edition=1)
    began = gateway.cpu_seconds()
    gateway.process.send_signal(signal.SIGHUP)
    gateway.wait_for_log("reloaded")
    costs["A reload"] = (gateway.cpu_seconds() - began, gateway.peak_memory())
    client.close()
    gateway.stop()
    return costs


async def _ask_each(client: Client, files: Files, count: int) -> None:
    """Ten routes from all over the file, so that both sizes open as many connections."""
    for at in range(count):
        method, target, headers = files.asked(files.routes // 10 * (at % 10) + at % 10)
        reply = await client.send(target, method, *(f"{name}: {value}" for name, value in headers.items()))
        if reply.status != 200:
            raise RuntimeError(f"{method} {target} got {reply.status}")


async def key_reloads(rig: Rig) -> AsyncIterator[Check]:
    """100,000 keys, changed and reloaded four times in two workers, while a client calls."""
    port, folder = rig.port(), rig.folder / "keys"
    files = Files(["host"], 10, 100_000, rig.service().url, {"listen": f"127.0.0.1:{port}", "access_log": False})
    files.write(folder)
    gateway = rig.python(port, "gateway", "run", str(folder / "gateway.yaml"), "--workers", "2")
    gateway.wait_for_log("listening on")
    memory, replies = [gateway.memory()], list[Reply]()
    for edition in range(1, 5):
        files.write(folder, edition)
        replies += await _during_reload(gateway, files, 2 * edition)
        memory.append(gateway.memory())
    slowest = max(reply.seconds for reply in replies)
    figure = f"{slowest * 1000:.0f} ms, and {failed(replies)} of {len(replies)} failed"
    yield Check("The slowest request meanwhile", figure, "under 200 ms", slowest < 0.2 and not failed(replies))
    figure = ", ".join(f"{each / MIB:.0f}" for each in memory) + " MiB"
    yield Check("Memory at the start and after each", figure, "level after two", memory[-1] < memory[2] + 30 * MIB)


async def _during_reload(gateway: Server, files: Files, logged: int) -> list[Reply]:
    (method, target, headers), client, replies = files.asked(0), Client(gateway), []
    await _ask_each(client, files, 1)  # a worker's first request is slow anyway
    gateway.process.send_signal(signal.SIGHUP)
    after = 150  # requests, which span the freeing of the old copy
    while after := after - (gateway.log.read_text().count("reloaded") >= logged):
        replies.append(await client.send(target, method, *(f"{name}: {value}" for name, value in headers.items())))
        await asyncio.sleep(0.01)
    client.close()
    return replies
