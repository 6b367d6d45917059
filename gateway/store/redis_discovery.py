"""Which server holds a key, as the library's Sentinel and Cluster clients find it.

Commands do not go through those clients. They send a command again when its reply is lost, and cannot follow it with
WAIT on the same connection.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

from gateway.resilience.tasks import Tasks
from gateway.store.redis_url import Address, RedisUrl

TIMEOUT = 1
"""Seconds for a sentinel or a node to say what it knows."""
STRAGGLERS = 0.1
"""Seconds for the rest to answer once half have."""


class Discovery:
    """That of one server, which the URL names. Its address is None."""

    max_age = float("inf")
    """Seconds after which to look again although nothing has failed."""

    def __init__(self) -> None:
        self.primaries: Sequence[Address | None] = (None,)
        self._asking = Tasks()

    def locate(self, arguments: Sequence[Any]) -> Address | None:
        return self.primaries[0]

    async def refresh(self) -> None:
        """Raises OSError, or an error of the library."""

    async def is_primary(self, address: Address | None) -> bool:
        """Whether others agree. A primary that has been replaced takes writes until it hears of that."""
        return True

    async def close(self) -> None:
        await self._asking.stop()

    async def _poll(self, questions: Sequence[Awaitable[Any]]) -> tuple[list[Any], list[Exception]]:
        """The answers and the failures. One peer that hangs does not hold up the rest."""
        answers: list[Any] = []
        failures: list[Exception] = []

        async def ask(question: Awaitable[Any]) -> None:
            try:
                answers.append(await question)
            except Exception as error:
                failures.append(error)

        pending = {self._asking.run("asking for Redis's primary", ask(question)) for question in questions}
        while pending and 2 * len(answers) < len(questions):
            _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        if pending:
            await asyncio.wait(pending, timeout=STRAGGLERS)
        return answers, failures


class Sentinels(Discovery):
    max_age = 1  # a primary that is cut off from the sentinels never learns that it was replaced

    def __init__(self, url: RedisUrl) -> None:
        from redis.asyncio import Sentinel

        super().__init__()
        options = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT, **url.tls, **url.sentinel_login}
        self._client = Sentinel(url.seeds, sentinel_kwargs=options)
        self._name, self.primaries = url.name, ()

    async def _states(self) -> list[dict[str, Any]]:
        """All are asked, since the library's `discover_master` believes the first, which may be out of date."""
        states, failures = await self._poll([each.sentinel_master(self._name) for each in self._client.sentinels])
        if not states:
            remedy = "check the URL's addresses, name and sentinel_password"
            raise OSError(f"no sentinel names the primary ({failures[0]}); {remedy}")
        latest = max(states, key=lambda state: state["config-epoch"])
        self.primaries = (_at(latest),)
        return states

    async def refresh(self) -> None:
        await self._states()

    async def is_primary(self, address: Address | None) -> bool:
        states = await self._states()
        is_failing_over = any("failover_in_progress" in state["flags"] for state in states if _at(state) == address)
        return address in self.primaries and not is_failing_over and 2 * len(states) >= len(self._client.sentinels)

    async def close(self) -> None:
        await super().close()
        await self._client.aclose()


def _at(state: dict[str, Any]) -> Address:
    return state["ip"], state["port"]


class Cluster(Discovery):
    def __init__(self, url: RedisUrl) -> None:
        from redis.asyncio.cluster import ClusterNode, RedisCluster

        super().__init__()
        self._client = RedisCluster(
            startup_nodes=[ClusterNode(*seed) for seed in url.seeds],
            dynamic_startup_nodes=False,  # the URL's names may outlast every node's address
            require_full_coverage=False,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT,
            username=url.options.get("username"),
            password=url.options.get("password"),
            **url.tls,
        )
        self.primaries = ()

    def locate(self, arguments: Sequence[Any]) -> Address | None:
        nodes = self._client.nodes_manager.slots_cache.get(self._client.keyslot(_key_of(arguments)))
        return (nodes[0].host, int(nodes[0].port)) if nodes else self.primaries[0]  # which then says why

    async def refresh(self) -> None:
        try:
            await self._client.nodes_manager.initialize()
        except IndexError:
            raise OSError("the cluster has no slots") from None
        self.primaries = [(node.host, int(node.port)) for node in self._client.get_primaries()]

    async def is_primary(self, address: Address | None) -> bool:
        others = [node for node in self._client.get_primaries() if (node.host, node.port) != address]
        maps, _ = await self._poll([node.execute_command("CLUSTER SLOTS") for node in others])
        views = [{(primary[0].decode(), primary[1]) for _, _, primary, *_ in slots} for slots in maps]
        return 2 * len(views) >= len(others) and all(address in view for view in views)

    async def close(self) -> None:
        await super().close()
        await self._client.aclose()
        for node in self._client.startup_nodes:  # it leaves them open if it has never found the cluster
            await node.disconnect()


def _key_of(arguments: Sequence[Any]) -> Any:
    """A command's first key. One that has none can go to any node."""
    if arguments[0] in ("EVAL", "EVALSHA"):
        return arguments[3] if arguments[2] else ""
    if arguments[0] == "XREAD":
        return arguments[arguments.index("STREAMS") + 1]
    return arguments[1] if len(arguments) > 1 else ""


def discovery(url: RedisUrl) -> Discovery:
    return Sentinels(url) if url.kind == "sentinel" else Cluster(url) if url.kind == "cluster" else Discovery()
