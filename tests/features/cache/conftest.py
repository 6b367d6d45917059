import asyncio
from types import SimpleNamespace

import pytest


@pytest.fixture(autouse=True)
def quick_stops(monkeypatch):
    """uvicorn looks for a stop ten times a second, and then pauses as long: more than most of these tests take."""
    hurried = vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)}
    monkeypatch.setattr("uvicorn.server.asyncio", SimpleNamespace(**hurried))
