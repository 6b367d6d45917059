"""Real Redis servers under sentinels or as a cluster, on loopback, with passwords, TLS and client certificates."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import redis
import trustme
from redis.backoff import NoBackoff
from redis.retry import Retry

from loadtests.rig import Rig, Server, program

PASSWORD, SENTINEL_PASSWORD = "hunter2/@+", "swordfish+&"
_ADMIN = "the-operators-own"
_RIGHTS = "~gateway:* -@all +@read +@write +@scripting +@connection +info +time +cluster|slots"
"""As docs/redis.md gives them."""


def until(condition: Callable[[], object]) -> None:
    ends = time.monotonic() + 60
    while time.monotonic() < ends:
        with suppress(redis.RedisError, KeyError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError("Redis did not get there")


class Fleet:
    """`primary` has the replica `replica`. A server counts as dead after `patience` milliseconds."""

    url: str
    primary: Server
    replica: Server

    def __init__(self, rig: Rig, patience: int) -> None:
        self._rig, self._patience = rig, patience
        self._clients: dict[int, redis.Redis] = {}
        authority = trustme.CA()
        self._ca = rig.write("ca.pem", authority.cert_pem.bytes().decode())
        self._own = rig.write(
            "own.pem", authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes().decode()
        )
        self._login = f"gateway:{quote(PASSWORD, safe='')}"
        self._tls = f"ssl_ca_certs={self._ca}&ssl_certfile={self._own}"

    def ask(self, server: Server, *command: object) -> Any:
        return self._clients[server.port].execute_command(*command)  # type: ignore[no-untyped-call]

    def _start(self, settings: str, *options: str, password: str = _ADMIN) -> Server:
        port = self._rig.port()
        text = f"""
            bind 127.0.0.1
            port 0
            tls-port {port}
            tls-cert-file {self._own}
            tls-key-file {self._own}
            tls-ca-cert-file {self._ca}
            tls-replication yes
            requirepass "{password}"
            {settings}
        """
        server = self._rig.start(port, program("redis-server"), self._rig.write(f"{port}.conf", text), *options)
        tls: dict[str, Any] = {"ssl": True, "ssl_ca_certs": self._ca, "ssl_certfile": self._own}
        client = redis.Redis("127.0.0.1", port, password=password, retry=Retry(NoBackoff(), 0), **tls)
        self._clients[port] = self._rig.enter_context(client)
        self._rig.callback(_kill, server)
        return server

    def _data_server(self, settings: str = "") -> Server:
        return self._start(f"""
            save ""
            hz 50
            repl-diskless-sync-delay 0
            repl-diskless-load swapdb
            masterauth {_ADMIN}
            user gateway on >{PASSWORD} {_RIGHTS}
            {settings}
        """)

    def await_replica(self) -> None:
        """A replica that is listed as online gets no writes until it has first reported back."""
        until(lambda: self.ask(self.primary, "INFO", "replication")["slave0"]["state"] == "online")
        until(lambda: self.ask(self.primary, "PUBLISH", "ready", "") >= 0 and self.ask(self.primary, "WAIT", 1, 100))

    def hold_back_replication(self) -> None:
        """What the replica has not applied when its primary dies is lost."""
        self.ask(self.replica, "CLIENT", "PAUSE", 60_000, "WRITE")

    def resume_replication(self) -> None:
        self.ask(self.replica, "CLIENT", "UNPAUSE")

    def kill_primary(self) -> None:
        _kill(self.primary)
        until(lambda: self.ask(self.replica, "INFO", "replication").get("master_link_status") != "up")

    def freeze_primary(self) -> None:
        self.primary.process.suspend()
        self.ask(self.replica, "CLIENT", "KILL", "TYPE", "master")  # or it would still apply what it has been sent

    def await_promotion(self) -> None:
        until(lambda: self.ask(self.replica, "INFO", "replication")["role"] == "master")


def _kill(server: Server) -> None:
    """Asked to stop, a primary would wait for its replica."""
    if server.process.poll() is None:
        server.process.kill()
        server.process.wait()


class Sentinel(Fleet):
    def __init__(self, rig: Rig, patience: int = 1000, sentinels: int = 3) -> None:
        super().__init__(rig, patience)
        self.primary = self._data_server()
        self.replica = self._data_server(f"replicaof 127.0.0.1 {self.primary.port}")
        self.await_replica()
        settings = f"""
            sentinel monitor shop 127.0.0.1 {self.primary.port} {sentinels // 2 + 1}
            sentinel auth-pass shop {_ADMIN}
            sentinel down-after-milliseconds shop {patience}
            sentinel failover-timeout shop 3000
        """
        self.sentinels = [self._start(settings, "--sentinel", password=SENTINEL_PASSWORD) for _ in range(sentinels)]
        until(lambda: all(map(self._is_ready, self.sentinels)))
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in self.sentinels)
        own = f"sentinel_password={quote(SENTINEL_PASSWORD, safe='+')}"
        self.url = f"rediss+sentinel://{self._login}@{hosts}/shop/2?{own}&{self._tls}"

    def _is_ready(self, sentinel: Server) -> bool:
        client: Any = self._clients[sentinel.port]
        knows_others = client.sentinel_master("shop")["num-other-sentinels"] == len(self.sentinels) - 1
        return knows_others and [each["master-link-status"] for each in client.sentinel_slaves("shop")] == ["ok"]


class Cluster(Fleet):
    """Three primaries, of which the first has a replica."""

    def __init__(self, rig: Rig, patience: int = 1000) -> None:
        super().__init__(rig, patience)
        buses = [rig.port() for _ in range(4)]
        *self.primaries, self.replica = nodes = [self._node(bus) for bus in buses]
        self.primary = self.primaries[0]
        for number, node in enumerate(nodes):
            self.ask(node, "CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for node, slots in zip(self.primaries, ((0, 5460), (5461, 10922), (10923, 16383)), strict=True):
            self.ask(node, "CLUSTER", "ADDSLOTSRANGE", *slots)
        for number, node in enumerate(nodes):
            for other, bus in zip(nodes[:number], buses, strict=False):
                self.ask(node, "CLUSTER", "MEET", "127.0.0.1", other.port, bus)
        until(lambda: self.ask(self.replica, "CLUSTER", "REPLICATE", self.id_of(self.primary)))
        self.await_replica()
        until(lambda: all(map(self._is_ready, nodes)))
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in self.primaries[:2])
        self.url = f"rediss+cluster://{self._login}@{hosts}?{self._tls}"

    def id_of(self, node: Server) -> bytes:
        return bytes(self.ask(node, "CLUSTER", "MYID"))

    def _node(self, bus: int) -> Server:
        return self._data_server(f"""
            cluster-enabled yes
            tls-cluster yes
            cluster-port {bus}
            cluster-config-file {bus}.nodes
            cluster-node-timeout {self._patience}
        """)

    def _is_ready(self, node: Server) -> bool:
        state, nodes = self.ask(node, "CLUSTER", "INFO"), self.ask(node, "CLUSTER", "NODES")
        return b"cluster_state:ok" in state and b"slave" in nodes
