"""The `gateway` command and Redis as processes."""

import asyncio
import re
import socket
import subprocess
import sys

from tests.running import Running
from tests.wire import eventually


def command(*arguments, **options):
    words = [sys.executable, "-m", "gateway", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=60, **options)


class Process(Running):
    async def start(self, *arguments, module="gateway", **options):
        self.output = self.file.with_suffix(".log")
        with self.output.open("wb") as output:
            words = [sys.executable, "-m", module, "run", str(self.file), *arguments]
            self.process = subprocess.Popen(words, stdout=output, stderr=output, **options)
        await eventually(lambda: "listening on" in self.log or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log
        self.url = re.search(r"listening on (http://[\d.:]+)", self.log)[1]
        self.port = int(self.url.rpartition(":")[2])
        self.admin_url = (re.findall(r"dashboard is at (http://[\d.:]+)", self.log) or [None])[0]
        return self

    @property
    def log(self):
        return self.output.read_text()

    async def ended(self):
        return await asyncio.to_thread(self.process.wait, 30)

    async def stop(self):
        for peer in self.peers:
            peer.writer.transport.abort()
        self.process.terminate()
        await self.ended()


class RedisServer:
    def __init__(self, program, folder):
        self.socket = folder / "r"
        self._command = [
            program,
            "--port",
            "0",
            "--unixsocket",
            "r",
            "--save",
            "",
            "--dir",
            folder,
            "--requirepass",
            "hunter2",
        ]
        self.url = f"unix://:hunter2@{self.socket}"

    async def start(self):
        self.socket.unlink(missing_ok=True)
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        await eventually(self._accepts)

    def _accepts(self):
        """The file exists a moment before Redis listens on it."""
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()
