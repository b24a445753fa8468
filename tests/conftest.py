import os

import pytest

# These need real hosts, and have a target of their own: `make test-hosts`.
collect_ignore = ["hosts"]


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's own stores, or inherits the user's settings."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(home / "AppData/Local"))
    for name in list(os.environ):
        if name == "MCPTOOLFORGE_STORE" or name.startswith("OTEL_"):
            monkeypatch.delenv(name)
