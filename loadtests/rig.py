"""Processes for a load test. They listen on loopback, and end when the rig is closed."""

import os
import re
import shutil
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from eats.ports import reserved_port

MIB = 2**20
SOURCE = Path(__file__).parents[1]


def program(name: str) -> str:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or sys.exit(f"{name} is not installed")


def pinned(core: int | None, command: Sequence[str]) -> list[str]:
    """Pin the command to one core. `core` is an index into the cores that this process may use."""
    if core is None:
        return list(command)
    return [program("taskset"), "-c", str(sorted(os.sched_getaffinity(0))[core]), *command]


@dataclass
class Server:
    port: int
    process: psutil.Popen
    log: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def memory(self) -> int:
        return sum(process.memory_info().rss for process in self.family)

    def peak_memory(self) -> int:
        """The most that has ever been resident, as Linux records it."""
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self.family)
        return sum(1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses)

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.family)

    def sockets(self) -> int:
        return sum(len(process.net_connections("tcp")) for process in self.family)

    @property
    def admin_url(self) -> str:
        return str(re.findall(r"dashboard is at (http://[\d.:]+)", self.log.read_text())[-1])

    def metric(self, name: str, **labels: str) -> float:
        """The sum of a gateway's series of that name."""
        families = text_string_to_metric_families(httpx.get(f"{self.admin_url}/metrics", trust_env=False).text)
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if sample.labels.items() >= labels.items())

    def wait_for_log(self, text: str, count: int = 1) -> None:
        ends = time.monotonic() + 120
        while self.log.read_text().count(text) < count:
            if self.process.poll() is not None or time.monotonic() > ends:
                raise RuntimeError(f"{text!r} was not logged:\n{self.log.read_text()}")
            time.sleep(0.02)

    def stop(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.resume()
            self.process.terminate()
            try:
                self.process.wait(10)
            except psutil.TimeoutExpired:
                self.process.kill()
                self.process.wait()


class Rig(ExitStack):
    def __init__(self, source: Path = SOURCE) -> None:
        """`source` is the source tree that Python servers run from."""
        super().__init__()
        self._source = source.resolve()
        self.folder = Path(self.enter_context(TemporaryDirectory(prefix="loadtest-")))

    def port(self) -> int:
        """Reserve a port until the rig is closed, so that its server can be restarted."""
        return self.enter_context(reserved_port())

    def write(self, name: str, text: str) -> str:
        """Replace the file in one step, so that no reader sees half of it."""
        (self.folder / "draft").write_text(dedent(text), "utf-8")
        return str((self.folder / "draft").replace(self.folder / name))

    def start(self, port: int, *command: str, core: int | None = None, **variables: str) -> Server:
        """Start a process, and return once its port accepts connections."""
        log = self.folder / f"{port}.log"
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("GATEWAY_", "EATS_", "OTEL_"))}
        with log.open("ab") as output:
            process = psutil.Popen(
                pinned(core, command), stdout=output, stderr=output, cwd=self.folder, env=environment | variables
            )
        server = Server(port, process, log)
        self.callback(server.stop)
        ends = time.monotonic() + 60
        while process.poll() is None and time.monotonic() < ends:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return server
            time.sleep(0.05)
        raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")

    def python(self, port: int, *arguments: str, core: int | None = None, **variables: str) -> Server:
        variables["PYTHONPATH"] = os.pathsep.join(map(str, (self._source, self._source / "services")))
        return self.start(port, sys.executable, "-m", *arguments, core=core, **variables)

    def service(self, module: str = "loadtests.service", app: str = "app") -> Server:
        """An upstream. By default it does what each request asks."""
        port = self.port()
        options = ("--port", str(port), "--no-access-log", "--lifespan", "off", "--timeout-graceful-shutdown", "1")
        return self.python(port, "uvicorn", f"{module}:{app}", *options, "--http", "httptools")

    def redis(self, port: int | None = None) -> Server:
        port = port or self.port()
        return self.start(port, program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", "")

    def configure(self, port: int, text: str, access_log: bool = False) -> str:
        top = f"version: 1\nlisten: 127.0.0.1:{port}\nadmin: {{listen: 127.0.0.1:0}}\n"
        return self.write(f"{port}.yaml", top + ("" if access_log else "access_log: false\n") + dedent(text))

    def gateway(
        self,
        text: str,
        *options: str,
        core: int | None = None,
        access_log: bool = False,
        port: int = 0,
        module: str = "gateway",
    ) -> Server:
        port = port or self.port()
        server = self.python(port, module, "run", self.configure(port, text, access_log), *options, core=core)
        server.wait_for_log("listening on")
        return server
