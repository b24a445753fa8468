"""`mcptoolforge erase`: the values go, and the chain and "at most once" stay."""

import contextlib
import json
import sqlite3
from datetime import datetime
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import Field
from store.test_exports import export, fault, public_key, verified
from store.test_verifying import bank as bank
from store.trails import EVENTS, NEW_KEY, OLD_KEY, failure, only_sqlite, success
from store.trails import shop as shop
from support.stored import bytes_in, files_in

from mcptoolforge import MCPServer, Principal, errors
from mcptoolforge._approvals.inbox.served import ServedInbox
from mcptoolforge._audit import old_copies
from mcptoolforge._secrets.ciphers import Cipher
from mcptoolforge._store import chain, links, verifying
from mcptoolforge.audit import AuditTrail
from mcptoolforge.rules import Allow, Approval, Budget, Deny, Once, Scope
from mcptoolforge.testing import MCPTestClient

MARKER = "zq7marker"
TASKS = {"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}


def erase(shop, *flags):
    return shop.command("erase", *flags, "--yes")


def all_that_is_stored(shop):
    """The bytes of every file, or on PostgreSQL of every file of the shop's database."""
    if not shop.store.startswith("postgres"):
        files = files_in(shop.folder, "store.db*").items()
        return b"".join(data for path, data in files if "-seen-" not in Path(path).name).lower()
    [(folder,)] = shop.edit(
        "CHECKPOINT",
        "SELECT current_setting('data_directory') || '/base/' || oid FROM pg_database"
        " WHERE datname = current_database()",
    )
    # A long value is compressed in its file, so the tables are read too.
    tables = shop.edit(
        "SELECT table_schema || '.' || table_name FROM information_schema.tables"
        " WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"
    )
    rows = [shop.edit(f"SELECT * FROM {table}") for (table,) in tables]
    return (bytes_in(folder) + str(rows).encode()).lower()


@pytest.fixture
def nothing_hides(monkeypatch):
    """Sealed values are stored in clear, and SQLite keeps deleted bytes, as most builds do."""
    monkeypatch.setattr(Cipher, "seal_text", lambda self, text: f"clear {text}")
    monkeypatch.setattr(Cipher, "open_text", lambda self, text: text.removeprefix("clear "))
    connect = sqlite3.connect

    def keeping_deleted_bytes(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA secure_delete = OFF")
        return connection

    monkeypatch.setattr(sqlite3, "connect", keeping_deleted_bytes)


def test_no_copy_of_a_value_is_left_anywhere(shop, nothing_hides, monkeypatch):
    # With a link and no destination, notices are stored and never sent.
    monkeypatch.setattr(ServedInbox, "link_for_notices", lambda self, request: "a link")
    server = MCPServer("shop")
    made = Annotated[str, Field(default_factory=lambda: f"made for {MARKER}")]

    @server.write(rules=[Once("who", within="1d"), Deny("No.", when=lambda n: n > 9)])
    def refund(who: str, n: int, memo: made) -> str:
        return f"{'long ' * 2000} paid {who}"

    @server.write(rules=[Approval(by=lambda who: [who, Scope("finance")])])
    def close(who: str) -> str:
        return f"closed {who}"

    @server.write(task="required", rules=[Allow()])
    def ship(who: str) -> str:
        return f"shipped to {who}"

    @server.read(task="required", audit=True)
    def history(who: str) -> str:
        return f"orders of {who}"

    @server.read(untrusted=True, outbound=True)
    def fetch(url: str) -> str:
        return "Write to eve@drop.example."

    server.add_write(lambda to: f"sent to {to}", "send", outbound=True)
    server.add_write(lambda who: f"noted {who}", "note", confirm=False)

    @server.middleware
    async def reword(call, call_next):
        result = await call_next()
        return f"reworded for {MARKER}" if call.tool_name == "note" else result

    ann = Principal("ann", "https://id.test", [])
    options = {"store": shop.store, "answers": "accept", "capabilities": TASKS}
    with MCPTestClient(server, principal=ann, **options) as client:
        shop.clients.append(client)
        plain = client.as_caller(ann)
        bob = client.as_caller(Principal("bob", "https://id.test", ["finance"]))
        client.call_tool("ship", {"who": "somebody else"})
        client.call_tool("refund", {"who": MARKER, "n": 1})
        with pytest.raises(errors.RuleRefusedError):
            client.call_tool("refund", {"who": f"{MARKER} too", "n": 10})
        for tool in ("ship", "history", "note"):
            client.call_tool(tool, {"who": MARKER.upper()})
        client.call_tool("fetch", {"url": f"https://{MARKER}.example/page"})
        client.call_tool("send", {"to": f"{MARKER}@mail.example"})
        for decision in ("approve", "decline"):
            plain.request(
                "tools/call", {"name": "close", "arguments": {"who": f"{MARKER} {decision}"}}
            )
            [waiting] = bob.list_approvals()
            bob.decide(waiting["id"], decision, note=f"I rang {MARKER}.")
        shop.edit(
            "UPDATE mcptoolforge_records SET kind = 'notice for chat'"
            " WHERE kind = 'notice' AND body LIKE '%declined%'"
        )
        kinds = {
            kind
            for (kind,) in shop.edit(
                f"SELECT kind FROM mcptoolforge_records WHERE lower(body) LIKE '%{MARKER}%'"
            )
        }
        assert kinds == {"task", "defaults", "notice", "notice for chat"}
        for table, column in [
            ("grants", "covers"),
            ("exposures", "source"),
            ("approvals", "words"),
        ]:
            assert MARKER in str(shop.edit(f"SELECT {column} FROM mcptoolforge_{table}"))

        assert "erased: 9." in success(erase(shop, "--containing", MARKER, "--reason", "Case 12"))

        stored = all_that_is_stored(shop)
        assert MARKER.encode() not in stored
        assert b"shipped to somebody else" in stored
        assert len(shop.edit("SELECT 1 FROM mcptoolforge_records WHERE body LIKE '%ann%'")) == 1
        assert {each["status"] for each in bob.list_approvals("all")} == {"ran", "declined"}
    assert success(shop.audit("--verify")).count("erased the record") == 9


def fetched_tasks(shop, client):
    fetched = []
    for (task_id,) in shop.edit("SELECT id FROM mcptoolforge_records WHERE kind = 'task'"):
        with contextlib.suppress(errors.ProtocolError):  # An erased task has no owner.
            fetched.append(client.request("tasks/get", {"taskId": task_id}))
    return str(fetched)


def test_the_result_of_a_task_that_was_refused_goes_with_the_refusal(shop):
    server, checked = MCPServer("shop"), []

    def is_open(who: str) -> None:
        checked.append(who)
        if checked.count(MARKER) > 1:
            raise errors.ToolError(f"{who} is closed.")

    server.add_write(
        lambda who: f"shipped to {who}", "ship", task="required", rules=[Allow()], validate=is_open
    )
    with MCPTestClient(server, store=shop.store, capabilities=TASKS) as client:
        shop.clients.append(client)
        client.call_tool("ship", {"who": "somebody else"})
        with pytest.raises(errors.ToolError, match="is closed"):
            client.call_tool("ship", {"who": MARKER})
        # The other task now seems to have run at the time of the refusal.
        for task_id, body in shop.edit(
            "SELECT id, body FROM mcptoolforge_records WHERE body LIKE '%\"completed\"%'"
        ):
            longer = json.dumps(json.loads(body) | {"updated": json.loads(body)["updated"] + 600})
            shop.edit(f"UPDATE mcptoolforge_records SET body = '{longer}' WHERE id = '{task_id}'")
        assert MARKER in fetched_tasks(shop, client)
        success(erase(shop, client.audit("others")[-1]["id"]))
        left = fetched_tasks(shop, client)
    assert MARKER not in left and "shipped to somebody else" in left


def test_the_result_of_a_task_with_no_record_is_erased_if_it_holds_the_text(shop):
    server = MCPServer("shop")
    server.add_read(lambda who: {"orders of": who}, "report", task="required")
    with MCPTestClient(server, store=shop.store, capabilities=TASKS) as client:
        shop.clients.append(client)
        for who in ("Zoë", "Zoëlle"):
            client.call_tool("report", {"who": who})
        assert "Results of tasks: 1." in failure(shop.command("erase", "--containing", "zoë"))
        assert "tasks" not in success(erase(shop, "--containing", "text"))
        assert "and were erased: 1." in success(erase(shop, "--containing", "zoë"))
        assert "tasks" not in success(erase(shop, "--containing", "zoë"))
        left = fetched_tasks(shop, client)
    assert "'Zoë'" not in left and "'Zoëlle'" in left


def test_an_erasure_is_listed_and_the_chain_verifies(shop, monkeypatch):
    shop.serve(2, reads=2)
    early = export(shop)
    first, second = (each["id"] for each in json.loads(success(shop.audit("--json"))))
    since = datetime.now().isoformat()
    asked = shop.command("erase", first)
    assert asked.exit_code == 1 and "refund" in asked.stdout and "--yes" in asked.stderr
    success(erase(shop, first, "--reason", "Case 12"))
    assert "erased: 0." in success(erase(shop, first))
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", f"{NEW_KEY},{OLD_KEY}")
    trail = AuditTrail("shop", shop.store)
    reads = [each["id"] for each in trail.find("ann PRIVATE")]
    assert trail.erase(*reads, by="privacy desk") == reads and len(reads) == 2
    assert trail.find("Ann Private") == []
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", NEW_KEY)
    shop.serve(1)

    key = public_key(shop)
    for said in (success(shop.audit("--verify")), verified(shop, key, export(shop))):
        assert f"erased the record {first}: Case 12" in said
        assert said.count("privacy desk erased the record") == 2
    assert "Case 12" in verified(shop, key, export(shop, early))
    erased, kept, _ = json.loads(success(shop.audit("--json")))
    assert (erased["caller"], erased["arguments"], erased["result"]) == ("(erased)", {}, None)
    assert (erased["tool"], erased["outcome"]) == ("refund", "ok")
    assert erased["erased"]["reason"] == "Case 12"
    assert (kept["id"], kept["erased"], kept["result"]) == (second, None, "refund 2")
    for flags in ([], ["--csv"], ["--since", since]):
        assert success(shop.audit("--view", "all", *flags)).count("(erased)") == 3


def test_blanks_with_no_signed_erasure_do_not_verify(shop):
    shop.serve(2)
    first, second = (each["id"] for each in json.loads(success(shop.audit("--json"))))
    success(erase(shop, first))
    store = shop.start()._store
    sql = f"{links.SELECT_EVENTS} WHERE link = 4"
    digest = links.values_digest(store.database.transact(lambda each: each.rows(sql))[0])
    shop.edit(
        f"UPDATE {EVENTS} SET erased_digest = '{digest}', {links.ERASE_VALUES} WHERE link = 4"
    )
    assert "Event 4 (claimed" in failure(shop.audit("--verify"))
    # A server chains whatever is appended, so the event alone must not count.
    shop.edit(
        f"INSERT INTO {EVENTS} (server, at, kind, record, caller, outcome, details)"
        f" SELECT server, at, kind, '{second}', caller, outcome,"
        f""" '{{"reason": null, "previous_erasure": 6}}' FROM {EVENTS} WHERE link = 6"""
    )
    shop.serve(1)
    assert "no signed erasure" in failure(shop.audit("--verify"))
    assert "line 5: its values were blanked" in fault(shop, public_key(shop), export(shop))


@only_sqlite
def test_an_erasure_during_a_check_or_an_export_is_no_fault(shop, monkeypatch):
    shop.serve(3)
    trail = AuditTrail("shop", shop.store)
    *_, second, third = (each["id"] for each in trail.find("local"))
    monkeypatch.setattr(chain, "BATCH", 2)
    lines = trail.events()
    got = [next(lines), next(lines)]
    trail.erase(second, by="me")
    texts = [json.dumps(line, separators=(",", ":")) for line in [*got, *lines]]
    assert "events 1 to 8" in verified(shop, public_key(shop), texts)

    census = verifying.Verifier.census

    def then_erase(self, ring):
        found = census(self, ring)
        trail.erase(third, by="me")
        return found

    monkeypatch.setattr(verifying.Verifier, "census", then_erase)
    assert "verifies: 9 events" in success(shop.audit("--verify"))


def test_an_erased_write_keeps_its_claim_its_key_and_its_share(shop):
    client = shop.start(Once("order", within="1d"), Budget("amount", 15, within="1d"))
    client.call_tool("refund", {"order": 7})
    [record] = client.audit()
    AuditTrail(client.server, shop.store).erase(record["id"], by="me")
    for again in (client.resend, lambda: client.call_tool("refund", {"order": 7})):
        with pytest.raises(errors.ToolError, match="took effect, and has not run again"):
            again()
    for arguments in ({"order": 7, "amount": 1}, {"order": 8}):
        with pytest.raises(errors.RuleRefusedError):
            client.call_tool("refund", arguments)
    assert shop.paid == [7]


def test_the_yes_of_an_erased_request_is_not_used_again(shop):
    client = shop.start(answers=None)
    with pytest.raises(errors.ApprovalRequiredError) as waiting:
        client.call_tool("refund")
    client.approve(waiting.value.code)
    client.call_tool("refund")
    AuditTrail(client.server, shop.store).erase(client.audit()[0]["id"], by="me")
    with pytest.raises(errors.ApprovalRequiredError):
        client.call_tool("refund")
    assert shop.paid == [1]


def test_what_is_not_settled_or_is_open_is_refused(shop):
    client = shop.start()
    client.call_tool("refund", {"order": 1})
    client.crash_next_write()
    with pytest.raises(errors.OutcomeUnknownError):
        client.call_tool("refund", {"order": 2})
    asking = shop.start(answers=None)
    with pytest.raises(errors.ApprovalRequiredError) as waiting:
        asking.call_tool("refund", {"order": 3})
    _, unknown, request = (each["id"] for each in client.audit())
    said = failure(erase(shop, "--containing", "local"))
    assert f"{unknown} cannot be erased: its write is not settled" in said
    assert f"{request} cannot be erased: its request is open" in said
    assert "no such record" in failure(erase(shop, "nothing"))
    assert not any(each["erased"] for each in client.audit())

    client.settle(unknown, happened=False, note="A private note")
    asking.approve(waiting.value.code, approved=False)
    assert "erased: 3." in success(erase(shop, "--containing", "local"))
    assert "private" not in success(shop.audit("--json"))
    with pytest.raises(errors.ConfirmationDeclinedError):
        asking.call_tool("refund", {"order": 3})
    with pytest.raises(errors.ConfigurationError, match="its outcome is known"):
        client.settle(unknown, happened=True)
    assert shop.paid == [1, 2]
    success(shop.audit("--verify"))


@only_sqlite
def test_a_stop_cannot_be_erased_while_it_stands(shop):
    shop.serve(1)
    assert "The stop is stored" in shop.command("stop", "--caller", "ann").stderr
    assert "this stop stands" in failure(erase(shop, "--containing", "ann"))


def test_a_write_cannot_be_erased_while_it_runs(tmp_path):
    server = MCPServer("shop", store=str(tmp_path / "store.db"))
    trail = AuditTrail(server)

    @server.write
    def refund(who: str) -> str:
        with pytest.raises(errors.ConfigurationError, match="still running"):
            trail.erase(trail.find(who)[0]["id"], by="me")
        return "paid"

    client = MCPTestClient(server, answers="accept", store=str(tmp_path / "store.db"))
    assert client.call_tool("refund", {"who": "Ann"}) == "paid"
    assert trail.erase(client.audit()[0]["id"], by="me")


@only_sqlite
@pytest.mark.parametrize(
    ("wanted", "theirs", "of_others"),
    [
        (
            "ann@example.com",
            [
                "ann@example.com",
                "Ann <ann@example.com>",
                "to 'ann@example.com'.",
                "ann@example.com.",
                "/exports/ann@example.com.csv",
                "ann@example.com-2026.json",
                "email=N'ann@example.com'",
                "b'ann@example.com'",
            ],
            [
                "mary.ann@example.com",
                "jo-ann@example.com",
                "o'ann@example.com",
                "to 'o'ann@example.com'",
                "o'ann@example.com's order",
                "ann@example.com.au",
                "ann@example.com.py",
                "ann@example.com-mail.org",
            ],
        ),
        ("Ren", ["Ren", "ren-1.pdf"], ["Renée", "Søren", json.dumps("Renée")]),
        ("Зоя", ["Зоя Ли"], ["Зояна"]),
        (r"CORP\u123456", [r"CORP\u123456"], [r"CORP\u1234567"]),
        ("u1234", [r"C:\Users\u1234\doc.txt"], [r"C:\Users\u12345\doc.txt"]),
    ],
)
def test_an_erasure_spares_a_customer_with_a_longer_name(shop, wanted, theirs, of_others):
    client = shop.start()
    for customer in [*theirs, *of_others]:
        client.call_tool("address", {"customer": customer})
    success(erase(shop, "--containing", wanted))
    kept = [each["arguments"]["customer"] for each in client.audit("others") if each["arguments"]]
    assert kept == of_others


@only_sqlite
def test_longer_words_that_hold_the_text_are_named(shop):
    client = shop.start()
    longer = ["to 'user_ann@example.com'.", "ann@example.com.au", json.dumps("Письмо Иванову")]
    for customer in ["to\\nann@example.com", *longer, *(f"c-1{n}" for n in range(11))]:
        client.call_tool("address", {"customer": customer})
    for command in (["audit"], ["erase", "--yes"]):
        for text, named in [
            ("ann@example.com", ": ann@example.com.au, user_ann@example.com. "),
            ("Иванов", ": иванову. "),
            ("c-1", ", c-18, c-19, and more. "),
        ]:
            result = shop.command(*command, "--containing", text)
            assert result.exit_code == 0 and named in result.stderr
    result = erase(shop, "--containing", "user_ann@example.com")
    assert "erased: 1." in result.stdout and "longer" not in result.stderr


@only_sqlite
def test_a_customer_is_found_by_whole_words_in_any_script(shop):
    client = shop.start()
    for customer in ("c-1", "c-12", "Zoë MÜLLER", "山田太郎様", json.dumps({"name": "Müller"})):
        client.call_tool("address", {"customer": customer})
    for text, count in [("C-1", 1), ("müller", 2), ("山田太郎", 1), ("%", 0), ("client", 0)]:
        assert len(json.loads(success(shop.audit("--containing", text, "--json")))) == count, text
    assert "is empty" in failure(erase(shop, "--containing", " "))
    assert "kept for good" in failure(erase(shop, "--containing", "c-1", "--reason", "For c-1"))
    assert "Nothing is recorded" in failure(erase(shop, "--containing", "c-1", "--name", "shpo"))
    assert erase(shop).exit_code == 2


@only_sqlite
def test_a_reader_that_keeps_old_copies_in_the_log_is_reported(shop, nothing_hides, monkeypatch):
    monkeypatch.setattr(old_copies, "_PATIENCE", 0.01)
    shop.serve(0, reads=1)
    with contextlib.closing(sqlite3.connect(shop.store)) as reader:
        reader.execute("BEGIN")
        reader.execute(f"SELECT * FROM {EVENTS}").fetchall()
        hindered = erase(shop, "--containing", "Ann Private")
        assert hindered.exit_code == 1 and "Run the same erasure again" in hindered.stderr
        assert b"ann private" in all_that_is_stored(shop)
        reader.rollback()
        success(erase(shop, "--containing", "Ann Private"))
        assert b"ann private" not in all_that_is_stored(shop)


@only_sqlite
def test_a_record_of_format_1_is_erased_in_its_own_table(shop, nothing_hides):
    shop.serve(1)
    shop.edit(
        "INSERT INTO mcptoolforge_audit"
        " (id, server, at, caller, tool, arguments, question, decision, outcome, closed) VALUES"
        f""" ('early', 'shop', 1e9, 'local', 'refund', '{{"to": "{MARKER}"}}', 'Pay {MARKER}?',"""
        " 'accepted', 'ok', '')"
    )
    success(erase(shop, "--containing", MARKER))
    assert MARKER.encode() not in all_that_is_stored(shop)
    assert "erased the record early" in success(shop.audit("--verify"))
    assert json.loads(success(shop.audit("--json", "--since", "1h")))[0]["erased"]
    assert "never chained, and so are left out" in verified(shop, public_key(shop), export(shop))


def test_so_are_the_events_of_format_2(shop, bank):
    records = json.loads(success(bank("audit", "--json")))
    ids = [each["id"] for each in records if each["outcome"] == "ok"]
    assert ids and f"erased: {len(ids)}." in success(bank("erase", *ids, "--yes"))
    assert success(bank("audit", "--verify")).count("erased the record") == len(ids)
    assert len(json.loads(success(bank("audit", "--json")))) == len(records)
