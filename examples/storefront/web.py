"""Starts the storefront's web page: the shop's services, a stand-in OpenID provider, and `gateway run web.yaml`."""

import argparse
import os
import socket
import sys
from pathlib import Path
from threading import Thread

import shop
import uvicorn
from fastapi import FastAPI
from provider import provider

from gateway.cli import app as gateway


def listen() -> tuple[socket.socket, str]:
    listener = socket.create_server(("127.0.0.1", 0))
    return listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


def serve(app: FastAPI, listener: socket.socket) -> None:
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    Thread(target=server.run, args=([listener],), daemon=True).start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9999)
    port = parser.parse_args().port
    (for_shop, shop_url), (for_provider, provider_url) = listen(), listen()
    serve(shop.app, for_shop)
    serve(provider(provider_url, f"http://127.0.0.1:{port}/auth/callback"), for_provider)
    os.environ.update(PORT=str(port), SHOP_URL=shop_url, PROVIDER_URL=provider_url)
    print(f"Open http://127.0.0.1:{port}. What checkouts leave behind is at {shop_url}/books", file=sys.stderr)
    gateway(["run", str(Path(__file__).with_name("web.yaml"))])


if __name__ == "__main__":
    main()
