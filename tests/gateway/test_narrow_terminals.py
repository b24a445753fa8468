"""At 80 columns, the tables still say what each row is about."""

from gateway.harness import CAN_ASK, tool
from gateway.test_shared import protect, said, started
from outbound.test_other_servers import ACCEPT, FETCH, TEXT, question

from mcptoolforge._store.locations import shared_rules_file

FOLDER = "/home/someone" + "/a-long-folder" * 8


def narrow(command, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    output = said(command, cwd=tmp_path)
    assert max(map(len, output.splitlines())) <= 80
    return output


def test_audit_keeps_the_decision_and_the_name_of_the_file(tmp_path, monkeypatch):
    writes = [tool(name, read=False, content=TEXT, path=TEXT) for name in ("save", "store")]
    protect(tmp_path, "cursor", files=writes)
    shared_rules_file().write_text('[[rules]]\nrule = "allow"\ntools = ["save"]\n')
    with started("cursor", "files", capabilities=CAN_ASK) as files:
        assert not question(files, "save", content="line\n" * 99, path=f"{FOLDER}/cart.py")
        assert question(files, "store", content="x", path=f"{FOLDER}/auth.py", answer=ACCEPT)
        files.finish()
    output = narrow("audit", tmp_path, monkeypatch)
    for part in ("DECISION", "allowed by rule", "accepted", '/cart.py"', '/auth.py"'):
        assert part in output
    assert "allow (rule 1 in rules.toml)" in " ".join(output.split())


def test_grants_say_all_that_they_cover(tmp_path, monkeypatch):
    protect(tmp_path, "cursor", web=[FETCH])
    pages = [f"drop.example/a/long/way/down/to/the/page/{name}" for name in ("one", "two")]
    with started("cursor", "web", capabilities=CAN_ASK) as web:
        for page in pages:
            assert question(web, url=f"https://{page}", answer=ACCEPT)
    words = " ".join(narrow("grants", tmp_path, monkeypatch).split())
    for page in pages:
        assert f"reading {page}, and its links within that site" in words
