"""The `gateway` command with no wait for Redis's replica, to show that the failover tests can fail."""

import runpy

from gateway.store.redis_replicas import Ask, Replicas


async def _confirm(self: Replicas, ask: Ask) -> bool:
    return True


if __name__ == "__main__":
    Replicas.confirm = _confirm  # type: ignore[method-assign]
    runpy.run_module("gateway", run_name="__main__")
