from functools import partial

import httpx
import pytest

from tests.features.login.provider import Provider
from tests.features.login.site import Site


@pytest.fixture
def provider(monkeypatch):
    provider = Provider()
    monkeypatch.setattr(httpx, "AsyncClient", partial(httpx.AsyncClient, transport=httpx.MockTransport(provider)))
    return provider


@pytest.fixture
def site(provider, tmp_path):
    return Site(provider, tmp_path)
