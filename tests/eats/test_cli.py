import json
import os
import signal
from pathlib import Path

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from eats.cli import app
from eats.errors import EatsError
from eats.launcher import Ports, Process
from eats.ports import LOOPBACK, listen
from tests.eats.conftest import COMPOSED

pytestmark = pytest.mark.slow


def invoke(line):
    """Runs the command in this process, which is quicker where it starts no other."""
    return CliRunner().invoke(app, line, catch_exceptions=False).output


def port_options(ports):
    return [f"--{name}-port={port}" for name, port in ports._asdict().items()]


@pytest.fixture
def ports():
    with Ports.reserved() as ports:
        yield ports


@pytest.fixture
def up(tmp_path, ports):
    """A running `eats up`, its gateway's address and its three children."""
    process = Process("up", ["eats", "up", *port_options(ports)], os.environ, tmp_path, None)
    try:
        process.wait_for_line("Ctrl-C stops everything", 60)
        children = psutil.Process(process.popen.pid).children()
        assert len(children) == 3
        yield process, f"http://{LOOPBACK}:{ports.gateway}", children
    finally:
        process.popen.terminate()
        process.reap()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_up_serves_until_a_signal_stops_everything(up, ports, stop):
    process, gateway, children = up
    env = next(child for child in children if "gateway" in child.cmdline()).environ()
    assert env["GATEWAY_ADMIN__LISTEN"] == f"{LOOPBACK}:{ports.admin}"
    assert env["GATEWAY_LOG_FORMAT"] == "text"
    assert httpx.get(gateway + COMPOSED, trust_env=False).json()["nome"] == "Long Fu"
    process.popen.send_signal(stop)
    process.reap()
    assert process.popen.returncode == 0
    assert not any(child.is_running() for child in children)
    output = "\n".join(process.lines)
    assert gateway + COMPOSED in output
    assert f"dashboard: http://{LOOPBACK}:{ports.admin}/" in output
    assert "monolito  | " in output
    assert "Traceback" not in output


def test_up_stops_everything_when_one_child_dies(up):
    process, _, children = up
    next(child for child in children if "distancia" in child.cmdline()).kill()
    process.reap()
    assert process.popen.returncode == 1
    assert process.lines[-1] == "eats: distancia was killed by signal 9"
    assert not any(child.is_running() for child in children)


@pytest.mark.parametrize(("name", "process"), [("distancia", "distancia"), ("admin", "gateway")])
def test_up_names_a_port_that_is_taken(eats, ports, name, process):
    port = getattr(ports, name)
    with listen(LOOPBACK, port):
        result = eats("up", *port_options(ports))
    assert result.returncode == 1
    assert result.stderr.startswith(f"eats: cannot start {process}: port {port} is already in use")


def test_bad_settings_are_named_without_their_values(eats):
    bad = {"EATS_RETRY_DELAY": "soon", "EATS_JWT_SECRET": "hunter2", "EATS_FAULTS_MONOLITO": "{", "DISTANCIA_URL": "x"}
    result = eats("serve", "monolito", "--port", 0, **bad)
    assert result.returncode == 1
    assert all(name in result.stderr for name in bad)
    assert "hunter2" not in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("options", "switches"),
    [
        ("--delay 10-20s", {"delay": [10, 20]}),
        ("--delay 250ms", {"delay": 0.25}),
        ("--delay 500ms-1.5s", {"delay": [0.5, 1.5]}),
        ("--status 500 --method PUT", {"status": 500, "method": "PUT"}),
        ("--drop --rate 0.5", {"drop": True, "rate": 0.5}),
    ],
)
def test_fault_sets_shows_and_clears_switches(distancia, options, switches):
    clear = distancia.get("/_faults").json()
    fault = f"fault distancia --url {distancia.base_url}"
    invoke(f"{fault} {options}")
    assert json.loads(invoke(fault)) == distancia.get("/_faults").json() == clear | switches
    invoke(f"{fault} --off")
    assert distancia.get("/_faults").json() == clear


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--delay 10", "with a unit"),
        ("--delay 20-10s", "shorter delay"),
        ("--status 200", "status"),
        ("--rate 0.5", "add --delay"),
        ("--off --drop", "takes no other"),
        ("--off", "cannot reach distancia"),
    ],
)
def test_fault_explains_what_is_wrong(dead_url, options, message):
    with pytest.raises(EatsError, match=message):
        invoke(f"fault distancia --url {dead_url} {options}")


def test_config_prints_the_path_of_the_gateways_file():
    assert "/restaurantes-com-distancia/" in Path(invoke("config").strip()).read_text()
