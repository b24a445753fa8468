import contextlib
import time
from types import SimpleNamespace

import pytest
from login.office import URL, Host, login_at, office
from login.provider import Provider
from support.http_service import running_service

from mcptoolforge._auth.login import (
    clients,
    consent,
    identity_provider,
    listing,
    sessions,
    tokens,
    unfinished,
)


@pytest.fixture
def provider():
    with running_service() as service:
        yield Provider(service)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.delenv("MCPTOOLFORGE_KEYS", raising=False)
    return str(tmp_path / "store.db")


@pytest.fixture
async def start(provider, store):
    """Starts one more replica, and gives a host that talks to it."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(server=None, store=store, **changes):
            app = (server or office(login_at(provider, **changes))).http_app(store=store)
            await stack.enter_async_context(app.lifespan())
            return Host(app, changes.get("url", URL).removesuffix("/mcp"))

        yield start


@pytest.fixture
async def host(start):
    return await start()


@pytest.fixture
def clock(monkeypatch):
    """Add to `ahead` to let time pass for the login, though not for the store."""
    clock = SimpleNamespace(ahead=0)
    clock.monotonic = lambda: time.monotonic() + clock.ahead
    clock.time = lambda: time.time() + clock.ahead
    for module in (clients, consent, identity_provider, listing, sessions, tokens, unfinished):
        monkeypatch.setattr(module, "time", clock)
    return clock
