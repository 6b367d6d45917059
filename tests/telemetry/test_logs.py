import json
import logging
import os
import pty
import subprocess
import sys
import time
from logging.handlers import BufferingHandler

import pytest

from gateway.http.caller import Caller
from gateway.http.context import Context, Outcome
from gateway.http.messages import Request
from gateway.telemetry import logs
from gateway.telemetry.access import log as access_log
from gateway.telemetry.access import log_access
from tests.wire import eventually, hang, request

ROUTES = "upstreams: {up: {urls: '%s'}}\nroutes: [{path: /**, compose: {a: {upstream: up, path: /, fallback: {}}}}]\n"


async def test_each_request_is_one_json_line_with_no_secret_and_an_outage_adds_few(launch, dead_url):
    gateway = await launch(ROUTES % dead_url)
    answers = [await gateway.get('/a"b?key=hunter2', "GET", b"Authorization: hunter2") for _ in range(200)]
    await gateway.stop()
    lines = [json.loads(line) for line in gateway.log.splitlines()]
    access = [line for line in lines if line["logger"] == "gateway.access"]
    expected = {"path": '/a"b', "status": 200, "route": "/**", "attempts": 1, "request_id": answers[0]["x-request-id"]}
    assert access[0].items() >= (expected | {"degraded": ["a;reason=connect_failed;source=fallback"]}).items()
    assert len(access) == 200
    assert "hunter2" not in gateway.log
    assert len(lines) - len(access) < 10


async def test_a_client_that_left_is_not_a_5xx_and_the_access_log_can_be_turned_off(serve, upstream, caplog):
    caplog.set_level(logging.INFO, "gateway.access")
    server = await upstream(hang)
    gateway = await serve(ROUTES % server.url)
    peer = await gateway.connect(request())
    await eventually(lambda: server.requests)
    peer.writer.close()
    await eventually(lambda: caplog.messages)
    await gateway.reload("access_log: false")
    await gateway.get()
    assert [record.getMessage() for record in caplog.records if record.name == "gateway.access"] == ["GET / 499"]


def test_a_terminal_gets_text_in_which_nothing_can_pass_for_a_line_or_a_control(monkeypatch):
    screen, terminal = pty.openpty()
    installed = {}
    monkeypatch.setattr(logging, "basicConfig", lambda **options: installed.update(options))
    with os.fdopen(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stderr)
        logs.configure_logging(None)
        (writer,) = installed["handlers"]
        writer.handle(logging.makeLogRecord({"msg": "a\x1b[2J\nb", "levelname": "INFO", "fields": {"client": "x y"}}))
        writer.close()
        assert os.read(screen, 1000)[9:] == b'INFO a\\x1b[2J\r\n    b client="x y"\r\n'
    os.close(screen)
    logging.captureWarnings(False)


def test_a_message_repeats_neither_its_level_nor_its_logger():
    code = "import logging, gateway.telemetry.logs as logs; logs.configure_logging(None); logging.error('failed')"
    written = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr
    assert json.loads(written)["message"] == "failed"


def test_repeats_are_dropped_and_counted():
    flood = logs.FloodFilter()
    records = [logging.makeLogRecord({"name": "gateway.upstream", "created": at}) for at in [0] * 100 + [11]]
    assert sum(map(flood.filter, records)) == logs.REPEATS + 1
    assert records[-1].fields == {"similar_dropped": 80}


def test_a_reader_that_stalls_blocks_nothing_and_is_told_what_it_missed(monkeypatch):
    monkeypatch.setattr(logs, "MAX_WAITING", 10)
    reading, writing = os.pipe()
    writer = logs.Writer(writing, logs.LogFormat.JSON)
    for _ in range(1000):
        writer.handle(logging.makeLogRecord({"msg": "x" * 10_000}))
    with os.fdopen(reading) as pipe:
        for line in pipe:
            if "lines were dropped" in line:
                break
            writer.handle(logging.makeLogRecord({"msg": "later"}))
        writer.close()
    os.close(writing)
    assert int(json.loads(line)["message"].split()[0]) > 900


@pytest.fixture
def logged(tmp_path, monkeypatch):
    """Logs one request through a Writer, as `gateway run` does, and gives the line."""

    def log_one(log_format):
        outcome = Outcome(reason="timeout", upstream="up", attempts=2)
        context = Context(b"id", caller=Caller("10.0.0.1"), route="/a b", outcome=outcome)
        with (tmp_path / "log").open("w+") as file, monkeypatch.context() as patch:
            writer = logs.Writer(file.fileno(), log_format)
            patch.setattr(logging.root, "handlers", [writer])
            patch.setattr(time, "time", lambda: 1_700_000_000.25)
            patch.setattr(time, "time_ns", lambda: 1_700_000_000_250_000_000)
            log_access(Request("GET", b"/%41\x1b\xff", b"", [], None, context), 504, 0.01234)
            writer.close()
        return (tmp_path / "log").read_text()

    access_log.setLevel(logging.INFO)
    yield log_one
    access_log.setLevel(logging.NOTSET)


def test_an_access_line_as_text(logged):
    assert logged(logs.LogFormat.TEXT)[9:] == (
        'INFO GET /%41\\x1b\\xff 504 duration_ms=12.3 route="/a b" client=10.0.0.1 request_id=id attempts=2 '
        "reason=timeout upstream=up\n"
    )


@pytest.mark.parametrize("log_format", logs.LogFormat)
def test_a_handler_that_the_user_adds_gets_access_records_and_the_line_is_the_same(logged, monkeypatch, log_format):
    direct, handler = logged(log_format), BufferingHandler(10)
    monkeypatch.setattr(logging.getLogger("gateway"), "handlers", [handler])
    assert logged(log_format) == direct
    assert [record.fields["status"] for record in handler.buffer] == [504]


async def test_an_access_line_needs_no_record_even_with_the_dashboard_on(serve, tmp_path, monkeypatch):
    gateway = await serve("admin: {listen: 127.0.0.1:0}")
    with (tmp_path / "log").open("w") as file, monkeypatch.context() as patch:
        writer = logs.Writer(file.fileno(), logs.LogFormat.JSON)
        patch.setattr(logging.root, "handlers", [writer])
        patch.setattr(access_log, "makeRecord", None)
        await gateway.get()
        writer.close()
    assert '"message":"GET / 404"' in (tmp_path / "log").read_text()
