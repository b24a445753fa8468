"""Rotating and retiring keys, and a server that has none."""

import json
import os
import shutil
from pathlib import Path

import pytest
from store import since_format_2
from store.test_formats import fixture_of, held_with, set_up_as_then
from store.trails import EVENTS, NEW_KEY, OLD_KEY, failure, only_sqlite, success
from store.trails import shop as shop

from mcptoolforge import ConfigurationError, MCPServer
from mcptoolforge._secrets.signatures import SigningKey, is_signed
from mcptoolforge.rules import Allow
from mcptoolforge.testing import MCPTestClient

ADDED, MOVED_FIRST = f"{OLD_KEY},{NEW_KEY}", f"{NEW_KEY},{OLD_KEY}"


@pytest.fixture
def use(monkeypatch):
    return lambda keys: monkeypatch.setenv("MCPTOOLFORGE_KEYS", keys)


async def test_neighbours_in_each_roll_out_work_together_and_nothing_is_lost(shop, use):
    sealed = []

    async def roll_out(before, after):
        for keys in (after, before, after):
            use(keys)
            client = shop.start(Allow())
            await client.call_tool_async("refund", {"order": len(sealed)})
            store, cipher = client._store, client._store.cipher("test")
            for name in sealed:
                assert cipher.open_text((await store.records.get("test", name))["text"]) == name
            sealed.append(f"from é {len(sealed)}")
            await store.records.add("test", sealed[-1], {"text": cipher.seal_text(sealed[-1])}, 600)
            store.chain.catch_up()
            store.close()
            assert "0 events are not yet chained" in success(shop.audit("--verify"))

    await roll_out(OLD_KEY, ADDED)
    await roll_out(ADDED, MOVED_FIRST)
    assert "can be removed" not in success(shop.command("keys"))
    assert "can be removed" in success(shop.command("keys", "--retire"))
    await roll_out(MOVED_FIRST, NEW_KEY)
    others = json.loads(success(shop.audit("--view", "others", "--json")))
    assert [each["decision"] for each in others] == ["rules changed", "key changed"]


def test_the_old_key_signs_for_the_new_one_and_then_vouches_for_nothing(shop, use):
    shop.serve(1)
    shop.edit("CREATE TABLE by_old_key AS SELECT * FROM mcptoolforge_heads")
    use(MOVED_FIRST)
    success(shop.command("keys", "--retire"))
    [(details,)] = shop.edit(f"SELECT details FROM {EVENTS} WHERE kind = 'key changed'")
    statement, signature = (json.loads(details)[name] for name in ("statement", "signature"))
    assert is_signed(SigningKey(OLD_KEY.strip()).public, statement, signature)
    assert SigningKey(NEW_KEY).public in statement
    use(NEW_KEY)
    assert "verifies: 4 events" in success(shop.audit("--verify"))
    shop.edit(
        "DELETE FROM mcptoolforge_heads",
        "INSERT INTO mcptoolforge_heads SELECT * FROM by_old_key",
        f"DELETE FROM {EVENTS} WHERE link > 3",
    )
    assert "not among the keys here" in failure(shop.audit("--verify"))


@only_sqlite
async def test_a_request_of_format_2_outlives_the_key_that_sealed_it(shop, use, monkeypatch):
    set_up_as_then(monkeypatch)
    shutil.copy(fixture_of(2, "sqlite"), shop.store)
    await shop.start().audit_async()  # This migrates the store.
    use(f"{NEW_KEY},{since_format_2.KEY}")
    success(shop.command("keys", "--retire", "--name", "bank"))
    use(NEW_KEY)
    await since_format_2.check_bank(shop.store, held_with(2, "sqlite")["half approved"])


def pay_at(shop, name):
    server = MCPServer(name)
    server.add_write(lambda: "paid", "pay", rules=[Allow()])
    shop.clients.append(client := MCPTestClient(server, store=shop.store))
    client.call_tool("pay")
    client._store.chain.catch_up()
    client._store.close()


def can_read_its_result(shop, name):
    [(sealed,)] = shop.edit(f"SELECT result FROM mcptoolforge_claims WHERE server = '{name}'")
    return shop.start()._store.cipher("claim", name).open_text(sealed) is not None


def test_a_key_is_retired_for_every_server_in_the_store_that_has_it(shop, use):
    own_key = "the bank has a key of its own " * 2
    pay_at(shop, "desk")
    use(own_key)
    pay_at(shop, "bank")
    use(MOVED_FIRST)
    shop.serve(1)
    said = success(shop.command("keys"))
    assert "need another key: desk." in said and "can be removed" not in said
    assert "can be removed" in success(shop.command("keys", "--retire"))
    for name, key in [("desk", NEW_KEY), ("bank", own_key)]:
        use(key)
        success(shop.audit("--verify", "--name", name))
        assert can_read_its_result(shop, name)


def test_a_server_that_moves_to_a_key_of_its_own_keeps_the_old_one_needed(shop, use):
    theirs = f"{'the new key of the desk ' * 2},{OLD_KEY}"
    pay_at(shop, "desk")
    use(theirs)
    success(shop.command("keys", "--name", "desk"))  # The chain moves, and the result does not.
    use(MOVED_FIRST)
    shop.serve(1)
    refused = shop.command("keys", "--retire")
    assert refused.exit_code == 1 and "need another key: desk." in refused.stdout
    use(theirs)
    assert can_read_its_result(shop, "desk")


def test_retiring_without_the_old_key_fails(shop, use):
    shop.serve(1)
    use(NEW_KEY)
    assert "not among the keys here" in failure(shop.command("keys", "--retire"))
    assert "not here" in success(shop.command("keys"))


def test_a_replica_that_lacks_the_newest_key_leaves_the_chain_alone(shop, use):
    for keys in (MOVED_FIRST, OLD_KEY):
        use(keys)
        shop.serve(1)
    use(MOVED_FIRST)
    assert "2 events are not yet chained" in success(shop.audit("--verify"))
    shop.serve(1)
    assert "verifies: 7 events" in success(shop.audit("--verify"))


@only_sqlite
def test_sealed_text_opens_only_whole_and_for_its_purpose(shop):
    store = shop.start()._store
    for text in ("", "4111 \ud800 é"):
        sealed = store.cipher("replies").seal_text(text)
        assert store.cipher("replies").open_text(sealed) == text
        assert store.cipher("arguments").open_text(sealed) is None
    for wrong in (sealed[:-2], "", "é", '{"result": 1}'):
        assert store.cipher("replies").open_text(wrong) is None


@only_sqlite
def test_without_the_variable_sqlite_has_a_key_file(shop, use, monkeypatch):
    monkeypatch.delenv("MCPTOOLFORGE_KEYS")
    shop.serve(1)
    success(shop.audit("--verify"))
    file = Path(f"{shop.store}-keys")
    assert os.name == "nt" or file.stat().st_mode & 0o777 == 0o600
    key = file.read_text()
    file.unlink()
    assert "no key here" in failure(shop.audit("--verify"))
    assert not file.exists()
    use(f"{NEW_KEY},{key}")
    shop.serve(1)
    assert "verifies: 6 events" in success(shop.audit("--verify"))
    use("short")
    assert "32 characters" in failure(shop.audit("--verify"))


@pytest.mark.parametrize(
    ("add", "options"),
    [
        ("add_write", {}),
        ("add_write", {"confirm": False}),
        ("add_read", {"task": True}),
        ("add_read", {"audit": True}),
    ],
)
def test_on_postgres_a_server_that_stores_calls_needs_a_key(postgres, monkeypatch, add, options):
    monkeypatch.delenv("MCPTOOLFORGE_KEYS")
    server, url = MCPServer("shop"), postgres.new_database()
    server.add_read(lambda: "free", "price")
    with MCPTestClient(server, store=url) as client:
        assert client.call_tool("price") == "free"
    getattr(server, add)(lambda: "done", "work", **options)
    refused = pytest.raises(ConfigurationError, match=r"needs MCPTOOLFORGE_KEYS.*python -c")
    with refused, MCPTestClient(server, store=url):
        pass


@only_sqlite
def test_the_key_file_needs_no_hard_link_and_errors_name_it(shop, monkeypatch):
    def refuse(*paths):
        raise PermissionError("This file system has no hard links.")

    monkeypatch.delenv("MCPTOOLFORGE_KEYS")
    monkeypatch.setattr(os, "link", refuse)
    shop.serve(1)
    success(shop.audit("--verify"))
    [file] = shop.folder.glob("*-keys*")
    old = file.read_text()
    file.write_text(NEW_KEY, encoding="utf-8")
    assert f"Add it to {file}." in failure(shop.audit("--verify"))
    file.write_text(f"{NEW_KEY},{old}", encoding="utf-8")
    assert "A backup from before now still needs them" in success(shop.command("keys", "--retire"))
