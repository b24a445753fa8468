import pytest
from support.postgres import postgres as postgres

from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.store import Store


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def url(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture
def open_store(request):
    def open_store(url, server="shop", audit_days=None, role=OpenedBy.SERVER):
        store = Store(url, server, role, audit_days)
        request.addfinalizer(store.close)
        return store

    return open_store


@pytest.fixture
def store(open_store, url):
    return open_store(url)


@pytest.fixture
def replica(open_store, url, store):
    """The same store on other connections. Nothing else can reach one in memory."""
    return store if url == "memory://" else open_store(url)
