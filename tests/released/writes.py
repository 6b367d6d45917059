"""Has whichever `gateway` is importable write a key file and a store of writes, on SQLite and on Redis.

At a release, with that release's code on PYTHONPATH and redis-server on the PATH:

    python tests/released/writes.py tests/released/RELEASE

It serves the folder's writes.yaml. Each kind of caller leaves a record in each state on each of its routes, and
writes.json says what was sent and answered. This file imports nothing from `tests`, so that it also runs against
another checkout.
"""

import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path

import httpx
import jwt
import redis

GATEWAY = [sys.executable, "-P", "-m", "gateway"]
SECRET = "a secret of at least thirty-two bytes"
STATUS_FOR = {"done": 201, "free": 422, "in_doubt": 504, "running": None}
"""What the upstream answers, to leave a record in each state. None is no answer."""


class Bank(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.arrived.release()
        if (status := STATUS_FOR[sent["state"]]) is None:
            self.rfile.read()  # until the gateway is killed
            return
        body = json.dumps({"charged": sent["for"]}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def write_key_file(release):
    printed = subprocess.run([*GATEWAY, "key", "acme"], capture_output=True, text=True, check=True).stdout
    (release / "keys.yaml").write_text("version: 1\nkeys:\n" + printed[printed.index("  - sha256") :])
    return re.search(r"gw_\S+", printed)[0]


def requests(api_key):
    token = jwt.encode({"iss": "https://id.test", "sub": "ann", "exp": 2**32}, SECRET)
    callers = {
        "token": ("guarded", {"Authorization": f"Bearer {token}"}),
        "api-key": ("guarded", {"X-Api-Key": api_key}),
        "authorization": ("open", {"Authorization": "Basic Ym9iOnNlc2FtZQ=="}),
        "cookie": ("open", {"Cookie": "session=cara"}),
        "anonymous": ("open", {}),
    }
    routes = {"proxy": "charges?currency=BRL", "compose": "orders/7/pay"}
    for state, (caller, (prefix, headers)), (kind, path) in product(STATUS_FOR, callers.items(), routes.items()):
        name = f"{state}-{caller}-{kind}"
        yield {
            "name": name,
            "state": state,
            "path": f"/{prefix}/{path}",
            "headers": headers | {"Idempotency-Key": name, "X-Request-Id": name, "Content-Type": "application/json"},
            "body": json.dumps({"state": state, "for": name}),
        }


@contextmanager
def process(*words, **options):
    with subprocess.Popen(words, text=True, **options) as running:
        try:
            yield running
        finally:
            running.kill()


def send(release, folder, where, writes):
    """Gives each write the response that it got. The gateway is killed while the last ones run."""
    bank = ThreadingHTTPServer(("127.0.0.1", 0), Bank)
    bank.arrived = threading.Semaphore(0)
    threading.Thread(target=bank.serve_forever, daemon=True).start()
    (folder / "keys.yaml").write_text((release / "keys.yaml").read_text())
    (folder / "g.yaml").write_text(f"version: 1\nlisten: 127.0.0.1:0\n{where}\n{(release / 'writes.yaml').read_text()}")
    environment = os.environ | {"BANK_URL": f"http://127.0.0.1:{bank.server_port}"}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with process(*GATEWAY, "run", folder / "g.yaml", env=environment, **output) as gateway:
        url = next(found[1] for line in gateway.stdout if (found := re.search(r"listening on (http://[\d.:]+)", line)))
        for write in writes:
            timeout = 0.3 if write["state"] == "running" else 30
            with suppress(httpx.ReadTimeout), httpx.Client(trust_env=False, timeout=timeout, verify=False) as client:
                response = client.post(url + write["path"], headers=write["headers"], content=write["body"])
                if write["state"] == "done":
                    write["response"] = {"status": response.raise_for_status().status_code, "body": response.text}
            assert bank.arrived.acquire(timeout=30), write["name"]
    bank.shutdown()


def write_file(release, folder, writes):
    send(release, folder, "store: store.db", writes)
    (release / "writes.db").unlink(missing_ok=True)  # Git ignores *.sqlite3
    with (
        closing(sqlite3.connect(folder / "store.db")) as store,
        closing(sqlite3.connect(release / "writes.db")) as copy,
    ):
        store.backup(copy)


def write_redis(release, folder, writes):
    """Plain values and not an RDB file, which an older Redis cannot read."""
    path = str(folder / "r")
    with process("redis-server", "--port", "0", "--unixsocket", path, "--save", "", stdout=subprocess.DEVNULL):
        with socket.socket(socket.AF_UNIX) as probe:
            while probe.connect_ex(path):
                time.sleep(0.05)
        send(release, folder, f"redis: unix://{path}", writes)
        client, commands = redis.Redis(unix_socket_path=path), []
        for key in sorted(client.keys("gateway:writes:*")):
            if client.type(key) == b"zset":
                members = client.zrange(key, 0, -1, withscores=True)
                commands += [["ZADD", key, str(score).encode(), member] for member, score in members]
            else:
                lifetime = client.ttl(key)
                commands.append(["SET", key, client.get(key), *([b"EX", b"%d" % lifetime] if lifetime > 0 else [])])
    lines = [[name, *(each.decode("latin-1") for each in arguments)] for name, *arguments in commands]
    write_lines(release / "writes.redis.json", lines)


def write_lines(file, values):
    file.write_text("[\n" + ",\n".join(map(json.dumps, values)) + "\n]\n")


if __name__ == "__main__":
    release = Path(sys.argv[1])
    writes = list(requests(write_key_file(release)))
    for write_store in (write_file, write_redis):
        with tempfile.TemporaryDirectory() as scratch:
            write_store(release, Path(scratch), writes)
    write_lines(release / "writes.json", writes)
