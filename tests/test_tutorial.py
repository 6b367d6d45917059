"""Follows docs/tutorial.md as a reader does: saves its files, makes its edits, and runs its commands in a shell."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from eats.ports import reserved_port
from tests.paths import ROOT
from tests.wire import eventually

pytestmark = pytest.mark.slow

COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)  # and the output that is shown for it

# An exit status that the page states in its prose. Every other command must succeed.
STATUSES = {"gateway check --strict gateway.yaml": 1}


def shows(shown, output):
    """Whether the output is the text on the page, where `...` stands for anything."""
    pattern = ".*".join(map(re.escape, re.split(r"\n?\.\.\.\n?", shown.strip())))
    return re.fullmatch(pattern, output.strip(), re.DOTALL)


def edit(file, diff):
    lines = diff.splitlines(keepends=True)
    before, after = ("".join(line[1:] for line in lines if line[0] != mark) for mark in "+-")
    assert file.read_text().count(before) == 1, before
    file.write_text(file.read_text().replace(before, after))


class Terminal:
    """Runs commands in a folder. The page's ports are replaced with free ones."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.ports = {port: stack.enter_context(reserved_port()) for port in (":9999", ":9990", ":9000")}
        self.servers = {}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "CLONE": str(ROOT)}
        self.options = {"cwd": folder, "env": env, "shell": True, "stderr": subprocess.STDOUT}

    def on_free_ports(self, text):
        return re.sub("|".join(self.ports), lambda port: f":{self.ports[port[0]]}", text)

    async def run(self, line, shown):
        done = await asyncio.to_thread(subprocess.run, line, stdout=subprocess.PIPE, text=True, **self.options)
        assert shows(shown, done.stdout), f"$ {line}\n{done.stdout}"
        assert done.returncode == STATUSES.get(line, 0), line

    async def serve(self, line, shown):
        """Starts a server, in place of any that the same program started earlier."""
        program = line.split()[0]
        if earlier := self.servers.get(program):
            earlier.terminate()
            await asyncio.to_thread(earlier.wait)
        file, log = self.folder / "gateway.yaml", self.folder / f"{program}.log"
        file.write_text(self.on_free_ports(file.read_text()))
        output = self.stack.enter_context(log.open("wb"))
        process = self.stack.enter_context(subprocess.Popen(f"exec {line}", stdout=output, **self.options))
        self.stack.callback(process.terminate)
        self.servers[program] = process
        await eventually(lambda: shows(shown, log.read_text()) or process.poll() is not None, 60)
        assert process.poll() is None, log.read_text()


@pytest.mark.timeout(120)
async def test_every_command_of_the_tutorial_prints_what_the_page_shows(tmp_path, program):
    program("curl")
    page = (ROOT / "docs/tutorial.md").read_text()
    with contextlib.ExitStack() as stack:
        terminal = Terminal(tmp_path, stack)
        for language, name, text in re.findall(r"```(\w+) ?(.*?)\n(.*?)```", page, re.DOTALL):
            if language == "console":
                for line, shown in COMMAND.findall(terminal.on_free_ports(text)):
                    start = terminal.serve if line.startswith(("gateway run", "python ")) else terminal.run
                    await start(line, shown)
            elif language == "diff":
                edit(tmp_path / "gateway.yaml", text)
            else:
                (tmp_path / name).write_text(text)
    assert "gateway" in terminal.servers, "the page never started the gateway"


def test_the_readme_quotes_the_tutorials_output():
    quoted = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    page = (ROOT / "docs/tutorial.md").read_text()
    assert [line for line in quoted.splitlines() if line not in page] == []
