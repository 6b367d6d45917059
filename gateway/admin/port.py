"""Serves the admin port. It has its own listener and limits, so that client load cannot lock operators out."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.admin.access import MAX_BODY
from gateway.admin.api import create_api
from gateway.admin.node import ClusterNode
from gateway.resilience.tasks import Tasks
from gateway.server.limits import Limits
from gateway.server.listener import Listener

_LIMITS = Limits(
    url=2048,
    headers=2**16,
    header_timeout=10,
    body_idle=30,
    keep_alive=30,
    connections=256,
    websocket_message=MAX_BODY,
    drain=1,
)


@asynccontextmanager
async def admin_port(node: ClusterNode, sock: socket.socket | None) -> AsyncIterator[None]:
    """Without a socket, the node still reports and applies commands through its store."""
    spec = node.gateway.config.admin
    assert spec is not None
    token = spec.token.get_secret_value() if spec.token else None
    listener = sock and Listener(create_api(node, token), lambda: _LIMITS, sock, is_admin=True)
    log = logging.getLogger("gateway")
    log.setLevel(log.level or logging.INFO)  # the dashboard's timeline is built from INFO lines
    log.addHandler(node.reporter.events)
    await node.apply_commands()  # before the first request, since a breaker may be forced open
    tasks = Tasks()
    if listener:
        tasks.run("the admin port", listener.serve())
    running = tasks.run("the cluster node", node.run())
    try:
        if listener:
            await listener.ready.wait()
        yield
    finally:
        node.draining = True
        if listener:
            listener.should_exit = True
        running.cancel()
        await tasks.wait(None)
        log.removeHandler(node.reporter.events)
