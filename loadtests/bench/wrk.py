"""One run of wrk. Every response's status and body are checked, and any error ends the benchmark."""

import subprocess
import uuid
from collections.abc import Mapping
from typing import NamedTuple

import httpx

from loadtests.bench.peers import LOAD_CORE
from loadtests.bench.workloads import Workload
from loadtests.rig import MIB, Rig, Server, pinned, program

_SCRIPT = """
wrong = 0
local expected = "%s"
local threads = {}
function setup(thread) table.insert(threads, thread) end
function response(status, headers, body)
    if status ~= 200 or body ~= expected then wrong = wrong + 1 end
end
function done(summary, latency)
    local e = summary.errors
    local errors = e.connect + e.read + e.write + e.timeout + threads[1]:get("wrong")
    print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99), errors)
end
"""
# Random pauses, so that the connections do not synchronize.
_PACE = "function delay() return math.floor(math.random() * %f + 0.5) end"
_KEYED = """
local sent = 0
function request()
    sent = sent + 1
    return wrk.format("POST", nil, {["Idempotency-Key"] = "%s-" .. sent}, "{}")
end
"""


class Sample(NamedTuple):
    rate: float
    p50_ms: float
    p99_ms: float
    cpu_us: float
    peak_mib: float
    added_mib: float
    """The peak, less what the server held before any load."""
    log_lines: float
    """For each request, so the report shows whether the access log was really on."""
    body_bytes: float


def checked_body(server: Server, workload: Workload, headers: Mapping[str, str] | None = None) -> bytes:
    """As it is sent, which may be compressed."""
    with httpx.stream(workload.method, server.url + workload.path, headers=headers, trust_env=False) as stream:
        sent = b"".join(stream.iter_raw())
    response = httpx.Response(stream.status_code, headers=stream.headers, content=sent)
    if response.status_code != 200 or response.json() != workload.expected:
        raise RuntimeError(f"{workload.path} gave {response.status_code}: {response.text[:1000]}")
    return sent


def _wait_until_idle(server: Server) -> None:
    """Requests that wrk left unfinished must not take the core from the next run."""
    for _ in range(200):
        if server.process.cpu_percent(0.05) < 25:
            return


class Run:
    """One workload on one server."""

    def __init__(
        self,
        rig: Rig,
        server: Server,
        workload: Workload,
        connections: int = 50,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._rig, self._server, self._connections = rig, server, connections
        self._url = server.url + workload.path
        self._idle = server.memory()
        body = checked_body(server, workload, headers)
        self._script, self._size = _SCRIPT % "".join(f"\\{byte}" for byte in body), len(body)
        self._headers = [f"-H{name}: {value}" for name, value in (headers or {}).items()]
        self._single_seconds = httpx.request(
            workload.method, self._url, headers=headers, trust_env=False
        ).elapsed.total_seconds()
        self._is_keyed = workload.method == "POST"

    def measure(self, seconds: int, rate: float | None = None) -> Sample:
        """Run wrk at full speed, or at about `rate` requests a second."""
        server = self._server
        seconds = max(seconds, round(12 * self._single_seconds))  # so that a slow server completes some requests
        pace = _PACE % (2000 * self._connections / rate) if rate else ""
        script = self._rig.write("check.lua", self._script + pace + (_KEYED % uuid.uuid4() if self._is_keyed else ""))
        options = ("-t1", f"-c{self._connections}", f"-d{seconds}s", "--timeout=10s", "-s", script)
        command = pinned(LOAD_CORE, [program("wrk"), *options, *self._headers, self._url])
        server.log.write_bytes(b"")
        before = server.cpu_seconds()
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        _wait_until_idle(server)
        requests, duration, p50, p99, errors = map(float, output.splitlines()[-1].split())
        if errors or not requests:
            raise RuntimeError(f"{errors:.0f} of {requests:.0f} requests for {self._url} failed:\n{output}")
        cpu, peak = server.cpu_seconds() - before, server.peak_memory()
        return Sample(
            rate=requests / duration * 1e6,
            p50_ms=p50 / 1000,
            p99_ms=p99 / 1000,
            cpu_us=cpu / requests * 1e6,
            peak_mib=peak / MIB,
            added_mib=(peak - self._idle) / MIB,
            log_lines=server.log.read_bytes().count(b"\n") / requests,
            body_bytes=self._size,
        )
