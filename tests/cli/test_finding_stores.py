"""A host may start a server where it keeps its store in another folder than a terminal would."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.project_cli import BANK, invoke, spawn, write
from support.stdio import StdioServer

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="it is about Windows' folders")


@pytest.fixture
def bank(tmp_path):
    write(tmp_path, {"server.py": BANK})
    return tmp_path


def ask_to_pay(bank, amount, **env):
    """As a host that cannot ask. Gives the store that the printed command names."""
    with StdioServer("-m", "mcptoolforge", "run", cwd=bank, env=env) as server:
        text = server.call("pay", amount=amount)["content"][0]["text"]
        server.finish()
    return Path(re.search(r"--store '?(.*\.db)", text)[1])


def move(store, folder):
    folder.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(store.parent, folder), store.name)


def test_approve_finds_the_store_of_a_server_that_got_no_xdg_variable(bank):
    assert ask_to_pay(bank, 5, XDG_STATE_HOME="").is_relative_to(Path.home())
    ask_to_pay(bank, 6)
    listed = invoke("approve", cwd=Path.home()).stdout
    assert (listed.count("Pay 5?"), listed.count("Pay 6?")) == (1, 1)


def test_audit_shows_the_writes_of_both_stores_in_order(bank):
    for amount, env in enumerate([{}, {"XDG_STATE_HOME": ""}, {}]):
        assert spawn("call", "pay", f"amount={amount}", "--yes", cwd=bank, env=env).returncode == 0
    trail = json.loads(invoke("audit", "--json", cwd=bank).stdout)
    assert [each["question"] for each in trail] == ["Pay 0?", "Pay 1?", "Pay 2?"]


@windows_only
def test_a_new_store_is_outside_appdata_and_an_older_one_stays_in_use(bank):
    store = ask_to_pay(bank, 5)
    assert store.parent == Path.home() / ".local/state/mcptoolforge"
    older = move(store, Path(os.environ["WIN_PD_OVERRIDE_LOCAL_APPDATA"], "mcptoolforge"))
    assert ask_to_pay(bank, 6) == older
    assert "Pay 5?" in invoke("approve", cwd=bank).stdout


@windows_only
def test_approve_finds_an_older_store_that_a_packaged_host_redirected(bank):
    local = Path(os.environ["WIN_PD_OVERRIDE_LOCAL_APPDATA"])
    store = ask_to_pay(bank, 5)
    move(store, local / "Packages/Claude_abc/LocalCache/Local/mcptoolforge")
    assert "Pay 5?" in invoke("approve", cwd=bank).stdout
    as_the_server_saw_it = local / "mcptoolforge" / store.name
    assert "Pay 5?" in invoke("approve", "--store", as_the_server_saw_it, cwd=bank).stdout
