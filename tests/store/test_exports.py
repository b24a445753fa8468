"""`mcptoolforge verify`: an export and a public key, with nothing else."""

import json
import tracemalloc

import pytest
from store import since_format_2
from store.test_verifying import bank as bank
from store.trails import EVENTS, NEW_KEY, OLD_KEY, failure, only_sqlite, success
from store.trails import shop as shop
from support.project_cli import invoke, spawn

from mcptoolforge import MCPServer
from mcptoolforge._audit import lines as export_lines
from mcptoolforge._secrets.signatures import KeyRing
from mcptoolforge._store import chain, links
from mcptoolforge.audit import AuditTrail, ExportError, verify_export
from mcptoolforge.rules import Allow
from mcptoolforge.testing import MCPTestClient


def export(shop, earlier=None, status=0):
    after = ["--after", json.loads(earlier[-1])["cursor"]] if earlier else []
    result = shop.audit("--events", *after)
    assert result.exit_code == status, result.stderr
    return result.stdout.splitlines()


def public_key(shop):
    return success(shop.command("keys", "--public"))


def verified(shop, key, *exports):
    files = [shop.folder / f"{number}.jsonl" for number, _ in enumerate(exports, 1)]
    for file, lines in zip(files, exports, strict=True):
        file.write_text("".join(f"{line}\n" for line in lines))
    return "\n".join(verify_export(*files, public_key=key))


def fault(shop, key, *exports):
    with pytest.raises(ExportError) as caught:
        verified(shop, key, *exports)
    return str(caught.value)


def test_an_export_verifies_with_no_store_and_no_secret_key(shop, monkeypatch, tmp_path_factory):
    shop.serve(2, reads=1)
    shop.start().call_tool("address", {"customer": "Zoë \u2028\x7f\U0001f600"})
    text, key = "\n".join(export(shop)) + "\n", public_key(shop)
    monkeypatch.delenv("MCPTOOLFORGE_KEYS")
    elsewhere = tmp_path_factory.mktemp("auditor")
    (elsewhere / "plain").write_text(text)
    done = spawn("verify", "plain", "--public-key", key, cwd=elsewhere)
    assert done.returncode == 0 and "'shop' verifies: events 1 to 7, from 20" in done.stdout
    for encoding in ("utf-8-sig", "utf-16"):
        (elsewhere / "saved").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        saved_key = f"\ufeff# The shop\r\n{key.strip()}\r\n"
        said = success(invoke("verify", "saved", "--public-key", saved_key, cwd=elsewhere))
        assert said == done.stdout
    assert invoke("verify", "plain", cwd=elsewhere).exit_code == 2
    refusal = failure(invoke("verify", "plain", "--public-key", OLD_KEY, cwd=elsewhere))
    assert "keys --public" in refusal and OLD_KEY not in refusal


@only_sqlite
def test_a_changed_dropped_added_moved_or_cut_off_line_is_named(shop):
    shop.serve(2)
    lines, key = export(shop), public_key(shop)
    for index, line in enumerate(lines):
        before, after, here = lines[:index], lines[index + 1 :], f"1.jsonl, line {index + 1}:"
        assert here in fault(shop, key, [*before, *after])
        assert here in fault(shop, key, [*before, line[:-9]])
        assert here in fault(shop, key, [*before, "{}", line, *after])
        assert f"line {index + 2}:" in fault(shop, key, [*before, line, line, *after])
        if after:
            assert here in fault(shop, key, [*before, after[0], line, *after[1:]])
            assert f"line {index + 2}: it is missing" in fault(shop, key, [*before, line])
        for at in range(index, len(line), len(lines)):
            changed = line[:at] + ("1" if line[at] == "0" else "0") + line[at + 1 :]
            assert here in fault(shop, key, [*before, changed, *after]), changed
    twice = lines[2].replace('"tool":', '"tool":"other","tool":')
    assert "line 3:" in fault(shop, key, [*lines[:2], twice, *lines[3:]])
    assert "is empty" in fault(shop, key, [])


@only_sqlite
def test_the_key_in_the_file_is_not_trusted(shop, monkeypatch):
    shop.serve(1)
    key = public_key(shop)
    shop.edit(f"DELETE FROM {EVENTS}", "DELETE FROM mcptoolforge_heads")
    shop.forget_what_was_seen()
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", NEW_KEY)
    shop.serve(1)
    assert "a key that you did not give" in fault(shop, key, export(shop))


@only_sqlite
def test_neither_new_hashes_nor_blanks_pass(shop):
    shop.serve(1, reads=1)
    lines, key = export(shop), public_key(shop)
    line = json.loads(lines[-2])
    row = export_lines.row_in(line)

    def with_row(row):
        cursor = line["cursor"].replace(line["proof"]["link_hash"][:16], row.link_hash[:16])
        changed = export_lines.event_line(row, cursor), json.loads(lines[-1]) | {"cursor": cursor}
        return [*lines[:-2], *map(export_lines.as_text, changed)]

    previous = links.ChainLink(3, json.loads(lines[-3])["proof"]["link_hash"])
    forged = row._replace(caller="someone else")
    forged = forged._replace(link_hash=links.link_after(previous, forged).hash)
    assert "hashes were made anew" in fault(shop, key, with_row(forged))
    hidden = row._replace(erased_digest=links.values_digest(row), salt=None)
    assert "line 5: event 4 was changed" in fault(shop, key, with_row(hidden._replace(caller="x")))
    blank = hidden._replace(caller=None, arguments=None, details="{}")
    assert "line 5: its values were blanked" in fault(shop, key, with_row(blank))
    assert "line 5: event 4 was changed" in fault(shop, key, with_row(blank._replace(salt="x")))


def test_successive_exports_must_join_up(shop):
    exports = []
    for writes in (1, 0, 1, 1):
        shop.serve(writes)
        exports.append(export(shop, exports[-1] if exports else None))
    key, (first, empty, second, third) = public_key(shop), exports
    said = verified(shop, key, *exports)
    assert "events 1 to 7" in said and "4 exports join up" in said
    assert verified(shop, key, [line for each in exports for line in each]) == said
    assert "events 4 to 5" in verified(shop, key, second)
    assert "before 4 are not in it" in verified(shop, key, second)
    assert "no events" in verified(shop, key, empty)
    for wrong in ([first, third], [second, first], [second, second]):
        assert "2.jsonl, line 1: it does not join" in fault(shop, key, *wrong)


@only_sqlite
def test_the_public_key_needs_no_more_flags_than_the_export(shop):
    shop.serve(1)
    key = success(invoke("keys", "--public", "--store", shop.store, cwd=shop.folder))
    assert "'shop' verifies" in verified(shop, key, export(shop))


def test_what_retention_did_is_told(shop):
    shop.serve(1, days_ago=10)
    early = export(shop)
    shop.serve(1, days_ago=10)
    shop.serve(0, reads=1, days_ago=3)
    success(shop.command("retention", "--days", "5", "--read-days", "1", "--yes"))
    shop.serve(1)
    said = verified(shop, public_key(shop), export(shop))
    assert "removed the events before 6" in said and "retention has erased: 1." in said
    assert "retention removed" in fault(shop, public_key(shop), early, export(shop, early, 3))


def test_the_old_key_vouches_for_the_new_one_and_then_for_nothing(shop, monkeypatch):
    shop.serve(1)
    first, old = export(shop), public_key(shop)
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", f"{NEW_KEY},{OLD_KEY}")
    shop.serve(1)
    second = export(shop, first)
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", NEW_KEY)
    shop.serve(1)
    third, new = export(shop, second), public_key(shop)
    assert f"handed over to {new.strip()}" in verified(shop, old, first, second, third)
    assert "events 1 to 8" in verified(shop, old, export(shop))
    assert "events 1 to 8" in verified(shop, new, export(shop))
    assert "events 1 to 8" in verified(shop, [old, new], first, second, third)
    assert "has the hand-over first" in fault(shop, old, third)

    def sign_with_the_old_key(transaction):
        head = links.read_head(transaction, "shop").head
        links.write_head(
            transaction, head._replace(public_key=old.strip()), KeyRing([OLD_KEY.strip()])
        )

    shop.start()._store.database.transact(sign_with_the_old_key)
    assert "has handed over" in fault(shop, old, export(shop))


@only_sqlite
def test_no_server_can_be_dropped_from_an_export_of_several(shop):
    shop.serve(1)
    other = MCPServer("other")
    other.add_write(lambda: "paid", "pay", rules=[Allow()])
    client = MCPTestClient(other, store=shop.store)
    client.call_tool("pay")
    client._store.close()
    result = invoke("audit", "--events", "--store", shop.store, cwd=shop.folder)
    lines, key = success(result).splitlines(), public_key(shop)
    assert verified(shop, key, lines).count("events 1 to 3") == 2
    assert "line 6: it is missing" in fault(shop, key, lines[:5])
    assert "line 1: the part of another server" in fault(shop, key, lines[5:])


def test_events_of_format_2_verify_once_they_are_taken_over(shop, bank, monkeypatch):
    assert "No events are chained" in failure(bank("audit", "--events"))
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", f"{NEW_KEY},{since_format_2.KEY}")
    success(bank("keys", "--retire"))
    lines = success(bank("audit", "--events")).splitlines()
    [(count,)] = shop.edit(f"SELECT count(*) FROM {EVENTS} WHERE server = 'bank'")
    assert f"events 1 to {count}," in verified(shop, success(bank("keys", "--public")), lines)


@only_sqlite
def test_memory_does_not_grow_with_the_export(shop, monkeypatch):
    """The events are long, so that what other threads allocate meanwhile is small beside them."""
    monkeypatch.setattr(chain, "BATCH", 20)
    shop.serve(1)
    trail, peaks = AuditTrail("shop", shop.store), []
    for count in (60, 400):
        shop.edit(
            f"INSERT INTO {EVENTS} (server, at, kind, record, outcome, question, details)"
            f" WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
            " SELECT 'shop', i, 'ended', i, 'ok', hex(zeroblob(20000)), '{}' FROM n"
        )
        shop.serve(1)
        file, keys = shop.folder / f"{count}.jsonl", trail.public_keys()
        tracemalloc.start()
        trail.export(file)
        verify_export(file, public_key=keys)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
