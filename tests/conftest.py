import functools
import gc
import itertools
import os
import sys

import hypothesis
import pytest
from support import spec

from mcptoolforge.testing import MCPTestClient

# Otherwise pydantic searches every installed package for plugins, in each process that tests start.
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")

# Every run tries the same examples, and none fails because the machine is busy.
hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests stay until the end, so the garbage collector need not search them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Without the official schemas a test still runs, and can fail, but it cannot pass."""
    spec.unmade.clear()
    result = yield
    if spec.unmade:
        is_required = os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES") or os.environ.get("CI")
        reason = "its messages were not checked: the official schemas are not in ../shared/spec"
        (pytest.fail if is_required else pytest.skip)(reason)
    return result


# These need real hosts or are slow, so each has a target, such as `make test-hosts`.
collect_ignore = ["console", "hosts", "inbox"]


@pytest.fixture(scope="session")
def new_homes(tmp_path_factory):
    """`mktemp` would list all earlier folders for each new one."""
    parent = tmp_path_factory.mktemp("homes")
    return (parent / str(number) for number in itertools.count())


@pytest.fixture(autouse=True)
def private_state(new_homes, monkeypatch):
    """No test reads or writes the user's own stores, or inherits the user's settings."""
    home = next(new_homes)
    home.mkdir(0o700)
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(home / "AppData/Local"))
    for name in list(os.environ):
        if name in (
            "COLUMNS",
            "MCPTOOLFORGE_STORE",
            "MCPTOOLFORGE_KEYS",
            "MCPTOOLFORGE_METRICS_TOKEN",
        ) or name.startswith("OTEL_"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_public_certificates(request, tmp_path_factory, monkeypatch):
    """Each new HTTP client would load them, which takes longer than most tests do."""
    if not request.node.get_closest_marker("uses_network"):
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.delenv("NODE_EXTRA_CA_CERTS", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.getbasetemp()))


@pytest.fixture(autouse=True)
def closed_clients(private_state):
    """A client's threads otherwise work until it is collected, and write to a later test's log."""
    databases, make_client = [], MCPTestClient.__init__

    @functools.wraps(make_client)
    def make_and_note(client, *arguments, **options):
        make_client(client, *arguments, **options)
        databases.append(client._store.database)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MCPTestClient, "__init__", make_and_note)
        yield
    for database in databases:
        database.close()
    tasks = sys.modules.get("mcptoolforge._tasks.engine")
    for runner in list(tasks._engine.members) if tasks and tasks._engine else []:
        if runner.rows.database in databases:
            runner.stop()
