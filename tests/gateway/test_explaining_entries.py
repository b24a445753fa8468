"""`explain` about a protected server gives the answer of that server's entry, or none."""

import json
from pathlib import Path

from gateway.harness import tool
from gateway.test_shared import FILES, protect, said, started

from mcptoolforge._store.entry_notes import read_notes
from mcptoolforge._store.locations import shared_rules_file

JOT = tool("jot", read=False)


def rule(kind):
    reason = 'reason = "No notes."\n' if kind == "deny" else ""
    return f'[[rules]]\nrule = "{kind}"\nservers = ["cursor/notes"]\ntools = ["jot"]\n{reason}'


def test_a_name_is_judged_with_the_shared_rules_and_the_flags_and_variables_of_its_entry(tmp_path):
    protect(tmp_path, "cursor", notes=[JOT, tool("peek", read=False)])
    shared_rules_file().write_text(rule("deny"))
    file = Path.home() / FILES["cursor"]
    config = json.loads(file.read_text())
    entry = config["mcpServers"]["notes"]
    entry["args"] += ["--reads", "${ONLY_READS:-peek}"]
    file.write_text(json.dumps(config))

    assert "Decision: deny" in said("explain", "--name", "notes", "jot", cwd=tmp_path)
    assert "Decision: allow" in said("explain", "--name", "notes", "peek", cwd=tmp_path)
    assert "Exposed: no" in said("explain", "--name", "notes (cursor)", cwd=tmp_path)


def test_flags_that_leave_the_entry_unclear_get_the_command_to_use(tmp_path):
    [upstream] = protect(tmp_path, "cursor", notes=[JOT]).values()
    shared_rules_file().write_text(rule("deny"))
    assert "Decision: deny" in said("explain", *upstream.flags, "jot", cwd=tmp_path)
    other = next(host for host in FILES if host != "cursor")
    protect(tmp_path, other, notes=[JOT])
    for flags in (
        [],
        ["--since", "1d"],
        ["--name", "notes", "jot"],
        ["--name", "nots", "jot"],
        ["--mcp-config", str(Path.home() / FILES["cursor"]), "notes_jot"],
        ["--mcp", "another-command", "--name", "notes", "jot"],
        [*upstream.flags, "--name", "nots", "jot"],
    ):
        output = said("explain", *flags, cwd=tmp_path)
        assert 'mcptoolforge explain --name "notes (cursor)"' in output, flags
        assert "Decision" not in output
    assert "Decision: ask" in said("explain", "--name", f"notes ({other})", "jot", cwd=tmp_path)


def test_a_new_shared_file_is_tried_on_past_calls_and_leaves_no_trace(tmp_path):
    protect(tmp_path, "cursor", notes=[JOT])
    shared_rules_file().write_text(rule("deny"))
    with started("cursor", "notes") as notes:
        assert notes.call("jot")["isError"]
    since, new = ("explain", "--name", "notes", "--since", "1d"), tmp_path / "new.toml"
    notes_before = read_notes()

    assert "Recorded calls: 1. Decided differently: 0." in said(*since, cwd=tmp_path)
    assert "does not exist" in said(*since, "--rules", str(new), cwd=tmp_path)
    new.write_text('untrusted = ["notes/jot"]\n' + rule("allow"))
    output = said(*since, "--rules", str(new), cwd=tmp_path)
    assert "jot   deny  allow" in output and "Decided differently: 1." in output
    new.write_text(rule("alow"))
    output = said(*since, "--rules", str(new), cwd=tmp_path)
    assert "alow" in output and "Recorded calls" not in output
    assert read_notes() == notes_before
