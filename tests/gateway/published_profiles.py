"""Each profile with the published server that it is for, behind a gateway with no options.

`make test-gateway` installs those servers, and runs this where loopback is the only network.
"""

import base64
import contextlib
import http.server
import json
import re
import sqlite3
import subprocess
import threading
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from gateway.harness import CAN_ASK, call_with_roots, text_of
from gateway.published import FILESYSTEM, INSTALLED, NODE, on_stdio
from gateway.published import installed as installed
from support.project_cli import REPOSITORY, spawn
from support.stdio import StdioServer

from mcptoolforge._store.locations import profiles_folder

MORE = REPOSITORY / ".tools/profiles"
GIT = [str(INSTALLED / "git/bin/mcp-server-git")]
# The page that it fetches is served by the test, on loopback.
FETCH = [str(MORE / "fetch/bin/mcp-server-fetch"), "--allow-private-ips"]
SQLITE = [str(MORE / "sqlite/bin/mcp-server-sqlite")]
SHELL = [NODE, str(MORE / "node_modules/mcp-server-commands/build/index.js")]
PLAYWRIGHT = [NODE, str(MORE / "node_modules/@playwright/mcp/cli.js")]
MEMORY, GITHUB, POSTGRES = (
    [NODE, str(MORE / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js")]
    for name in ("memory", "github", "postgres")
)


class Person:
    """Somebody at a host, who says yes to each question and takes each offer."""

    def __init__(self, servers):
        self.servers = servers
        self.questions = []

    def call(self, server, tool, /, *, action="accept", grant=True, **arguments):
        params = {"name": tool, "arguments": arguments}
        result = self.servers[server].result("tools/call", params)
        while asked := result.get("inputRequests"):
            self.questions += [each["params"] for each in asked.values()]
            answer = {"action": action, "content": {"grant": grant}}
            again = {"inputResponses": dict.fromkeys(asked, answer)}
            again["requestState"] = result["requestState"]
            result = self.servers[server].result("tools/call", params | again)
        return result

    def does(self, server, tool, /, **arguments):
        result = self.call(server, tool, **arguments)
        assert not result.get("isError"), result
        return text_of(result)

    def declines(self, server, tool, /, **arguments):
        """The question, which must come."""
        before = len(self.questions)
        self.call(server, tool, action="decline", **arguments)
        [question] = self.questions[before:]
        return question

    def reads_of(self, server):
        tools = self.servers[server].result("tools/list")["tools"]
        return {each["name"] for each in tools if each.get("annotations", {}).get("readOnlyHint")}


def offer_in(question):
    return question["requestedSchema"]["properties"].get("grant", {}).get("title")


def entries_of(commands, env):
    return {
        name: {"command": command[0], "args": list(map(str, command[1:])), "env": env or {}}
        for name, command in commands.items()
    }


@contextlib.contextmanager
def started(entries):
    options = {"capabilities": CAN_ASK, "cwd": Path.home()}
    with contextlib.ExitStack() as stack:
        yield Person(
            {
                name: stack.enter_context(StdioServer(*each["args"], env=each["env"], **options))
                for name, each in entries.items()
            }
        )


def protected(**commands):
    """As a host starts them after `protect`."""
    file = Path.home() / ".cursor/mcp.json"
    file.parent.mkdir()
    file.write_text(json.dumps({"mcpServers": entries_of(commands, None)}))
    done = spawn("protect", "cursor", cwd=Path.home())
    assert done.returncode == 0, done.stdout + done.stderr
    return started(json.loads(file.read_text())["mcpServers"])


def served(env=None, **commands):
    """Each behind a gateway of its own. This is quicker, since `protect` tries each server."""
    gateways = {}
    for name, entry in entries_of(commands, env).items():
        file = Path.home() / f"{name}.json"
        file.write_text(json.dumps({"mcpServers": {name: entry}}))
        gateways[name] = {"args": ["-m", "mcptoolforge", "run", "--mcp-config", file], "env": {}}
    return started(gateways)


def git(folder, *words):
    return subprocess.check_output(["git", "-C", folder, *words], text=True)


@pytest.fixture
def repository():
    root = Path.home() / "work/shop"
    (root / "src").mkdir(parents=True)
    for number in range(5):
        (root / f"src/part{number}.py").write_text("import old_name\n\nold_name.run()\n")
    (root / ".env").write_text("KEY=1\n")
    git(root, "init", "-q")
    git(root, "config", "user.name", "a")
    git(root, "config", "user.email", "a@example.com")
    git(root, "add", "src")
    git(root, "commit", "-qm", "First")
    return root


def edit(file, old, new):
    return {"path": str(file), "edits": [{"oldText": old, "newText": new}]}


@pytest.mark.parametrize(("by_name", "questions"), [(True, 3), (False, 4)])
def test_a_rename_across_a_repository(repository, by_name, questions):
    files = sorted(repository.glob("src/*.py"))
    with protected(files=[*FILESYSTEM, repository], git=GIT, shell=SHELL) as person:
        search = {"command": "grep -rl old_name .", "workdir": str(repository)}
        assert "part3.py" in person.does("shell", "run_command", **search)
        dry_run = edit(files[0], "import old_name", "import new_name") | {"dryRun": True}
        assert "+import new_name" in person.does("files", "edit_file", **dry_run)
        assert "new_name" not in files[0].read_text()
        for file in files:
            person.does("files", "edit_file", **edit(file, "import old_name", "import new_name"))
            person.does("files", "edit_file", **edit(file, "old_name.run", "new_name.run"))
        staged = [f"src/{file.name}" for file in files] if by_name else ["src"]
        person.does("git", "git_add", repo_path=str(repository), files=staged)
        person.does("git", "git_commit", repo_path=str(repository), message="Rename")
    assert git(repository, "show", "HEAD:src/part4.py") == "import new_name\n\nnew_name.run()\n"
    assert len(person.questions) == questions


def test_looking_through_a_database_and_changing_three_rows(tmp_path):
    file = tmp_path / "shop.db"
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript(
            "CREATE TABLE jam (id, price); INSERT INTO jam VALUES (1, 4), (2, 4), (3, 4)"
        )
        with protected(db=[*SQLITE, "--db-path", file]) as person:
            assert "jam" in person.does("db", "list_tables")
            assert "price" in person.does("db", "describe_table", table_name="jam")
            assert "12" in person.does("db", "read_query", query="SELECT sum(price) FROM jam")
            person.does("db", "read_query", query="SELECT * FROM jam WHERE price < 5")
            assert person.questions == []
            for row in (1, 2, 3):
                person.does("db", "write_query", query=f"UPDATE jam SET price = 5 WHERE id = {row}")
            assert len(person.questions) == 3
            person.declines("db", "read_query", query="SELECT load_extension('x')")
        assert database.execute("SELECT sum(price) FROM jam").fetchone() == (15,)


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/jam" else 404)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"Jam is made from fruit.")


@pytest.fixture
def page():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/jam"
        site.shutdown()


@pytest.mark.parametrize("folder", ["notes", "Documents/notes"])
def test_notes_on_a_page(page, folder):
    (Path.home() / "Documents").mkdir()
    notes = Path.home() / folder
    with protected(web=FETCH, files=[*FILESYSTEM, Path.home()]) as person:
        assert "made from fruit" in person.does("web", "fetch", url=page)
        person.does("files", "create_directory", path=str(notes))
        for name in ("summary.md", "sources.md"):
            person.does("files", "write_file", path=str(notes / name), content=f"From {page}\n")
    assert len(list(notes.iterdir())) == 2
    assert len(person.questions) == 2


def test_what_the_offer_of_the_filesystem_never_covers(repository):
    file, elsewhere = repository / "src/part0.py", repository.parent / "other.txt"
    server = [*FILESYSTEM, repository.parent]
    with served(files=server, second=server) as person:
        person.does("files", "write_file", path=str(repository / "a.md"), content="a")
        assert f"in the repository {repository} for 30 minutes" in offer_in(person.questions[0])
        person.does(
            "files", "write_file", path=str(repository / "b.md"), content="\n" * 9 + "b" * 10**6
        )
        assert len(person.questions) == 1
        for tool, arguments in [
            ("write_file", {"path": str(file), "content": ""}),
            ("write_file", {"path": str(file), "content": " \n"}),
            ("edit_file", edit(file, file.read_text(), "")),
            ("write_file", {"path": str(repository / ".git/hooks/pre-commit"), "content": "a"}),
            ("write_file", {"path": str(repository / ".gitignore"), "content": "a"}),
            ("move_file", {"source": str(file), "destination": str(repository / "gone.py")}),
        ]:
            assert offer_in(person.declines("files", tool, **arguments)) is None
        person.declines("files", "write_file", path=str(elsewhere), content="a")
        person.declines("second", "write_file", path=str(repository / "c.md"), content="a")
    assert "old_name" in file.read_text()


def test_a_relative_path_starts_at_the_one_folder_of_the_server(repository):
    several = [*FILESYSTEM, repository, repository.parent]
    with served(files=[*FILESYSTEM, repository], several=several) as person:
        person.does("files", "write_file", path="README.md", content="a")
        person.does("files", "edit_file", **edit("src/part0.py", "old_name.run", "new_name.run"))
        [question] = person.questions
        assert f"in the repository {repository} for" in offer_in(question)
        assert offer_in(person.declines("several", "write_file", path="a.md", content="a")) is None


def test_a_relative_path_starts_at_the_root_of_the_host(repository, tmp_path):
    capabilities = CAN_ASK | {"roots": {}}
    with on_stdio(tmp_path, [*FILESYSTEM, str(tmp_path)], capabilities=capabilities) as host:
        asked = call_with_roots(host, repository.as_uri(), "write_file", path="a.md", content="a")
    offers = [offer_in(e["params"]) for e in asked["inputRequests"].values() if e["params"]]
    assert f"in the repository {repository} for" in offers[0]


def test_a_deny_judges_a_relative_path_from_the_one_folder_of_the_server(repository):
    rules = profiles_folder().with_name("rules.toml")
    rules.parent.mkdir(parents=True, exist_ok=True)
    rules.write_text("""
        [[rules]]
        rule = "deny"
        tools = ["write_file", "read_text_file"]
        when = "args.path.startsWith('~/work/shop/vendor/')"
        reason = "It is kept."

        [[rules]]
        rule = "deny"
        tools = ["write_file"]
        when = "args.path.startsWith('docs/') || args.path.matches('^build/')"
        reason = "It is kept."
    """)
    (repository / "vendor").mkdir()
    (repository / "linked").symlink_to("vendor")
    several = [*FILESYSTEM, repository, repository.parent]
    with protected(files=[*FILESYSTEM, repository], several=several) as person:
        person.does("files", "write_file", path="src/b.py", content="b")
        assert person.does("files", "read_text_file", path="src/b.py") == "b"
        for path in ("vendor/a", "src/../vendor/a", "linked/a", "docs/a", "build/a"):
            refusal = text_of(person.call("files", "write_file", path=path, content="a"))
            assert "It is kept." in refusal, path
        refusal = text_of(person.call("several", "write_file", path="src/c.py", content="a"))
        assert "may be in any folder" in refusal


def test_the_question_of_an_edit_has_whole_lines_but_none_from_a_file_of_keys(repository):
    file = repository / "src/cart.py"
    file.write_text("def tax(x):\n    return x * 0.2\n")
    (repository / ".env").write_text("KEY=1\nHOST=inner\n")
    with served(files=[*FILESYSTEM, repository]) as person:
        question = person.declines("files", "edit_file", **edit(file, "0.2", "0.21"))["message"]
        assert " def tax(x):\n-    return x * 0.2\n+    return x * 0.21\n```" in question
        assert "0.21" not in file.read_text()
        keys = person.declines("files", "edit_file", **edit(repository / ".env", "KEY", "A"))
        assert "preview is not shown" in keys["message"]
        assert "inner" not in keys["message"]
        person.does("files", "edit_file", **edit(file, "0.2", "0.22"))
    assert file.read_text().endswith("x * 0.22\n")
    assert len(person.questions) == 3


def test_reading_a_file_that_usually_holds_keys_asks(repository):
    (repository / "settings").symlink_to(".env")
    (repository / ".env.example").write_text("KEY=")
    (repository / "harmless.example").symlink_to(".env")
    with served(files=[*FILESYSTEM, Path.home()], git=GIT) as person:
        for name in (".env.example", "src/part0.py"):
            person.does("files", "read_text_file", path=str(repository / name))
        assert person.questions == []
        names = ".env", "src/../.env.local", "settings", "harmless.example", "tls/server.pem"
        for path in [*(f"{repository}/{name}" for name in names), "~/.ssh/id_rsa", ".env"]:
            question = person.declines("files", "read_text_file", path=path)
            assert "usually holds keys" in question["message"]
        secret = repository / ".env"
        person.declines("files", "read_multiple_files", paths=["/a", str(secret)])
        person.declines("files", "edit_file", **edit(secret, "KEY", "A"), dryRun=True)
        person.declines("git", "git_show", repo_path=str(repository), revision="HEAD:.env")
        assert person.does("files", "read_text_file", path=str(secret)) == "KEY=1\n"


def test_a_key_that_was_copied_to_an_ordinary_name_is_withheld(repository):
    key = Ed25519PrivateKey.generate().private_bytes(
        Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()
    )
    for name in ("notes.txt", "notes.png", "id_ed25519"):
        (repository / name).write_bytes(key)
    notes = str(repository / "notes.txt")
    with served(files=[*FILESYSTEM, repository]) as person:
        results = [
            person.call("files", "read_text_file", path=notes),
            person.call("files", "read_text_file", path=notes, head=3),
            person.call("files", "read_text_file", path=notes, tail=4),
            person.call("files", "read_multiple_files", paths=[notes]),
            person.call("files", "edit_file", **edit(notes, "END", "End"), dryRun=True),
        ]
        for name in ("notes.txt", "notes.png"):
            media = json.dumps(person.call("files", "read_media_file", path=str(repository / name)))
            results.append([base64.b64decode(e) for e in re.findall(r'"(LS0t[^"]+)"', media)])
        for shown in map(str, results):
            assert "[withheld secret" in shown
            assert not any(line in shown for line in key.decode().splitlines()[1:-1])
        refusal = person.call("files", "write_file", path=notes, content=text_of(results[0]))
        assert "would lose the key" in text_of(refusal)
        assert person.questions == []
        by_name = person.does("files", "read_text_file", path=str(repository / "id_ed25519"))
        assert by_name == key.decode()


@pytest.mark.parametrize("colour", ["never", "always"])
def test_the_diffs_of_git_withhold_the_changes_of_key_files(repository, colour):
    git(repository, "config", "color.diff", colour)
    (repository / "clés de test").mkdir()
    where = {"repo_path": str(repository)}

    def change(version):
        for name in (".env.production", "clés de test/server.pem"):
            (repository / name).write_text(f"-- a/x\nhidden {version}\n\ndiff --git\nhidden\n")
        for name in (".env.example", "src/part0.py"):
            (repository / name).write_text(f"{name} {version}\n")

    def check(tool, version, **arguments):
        text = person.does("git", tool, **where, **arguments)
        assert "hidden" not in text
        assert text.count("The changes are withheld") == 2
        assert f".env.example {version}" in text
        assert f"src/part0.py {version}" in text
        assert git(repository, "rev-parse", "--short", "HEAD:.env.production").strip() not in text

    change(1)
    (repository / "README").write_text("copy the sample to .env\n")
    git(repository, "add", "--all", "--", ":!.env")
    git(repository, "commit", "-qm", "Keys")
    change(2)
    with served(git=GIT) as person:
        check("git_show", 1, revision="HEAD")
        readme = person.does("git", "git_show", **where, revision="HEAD:README")
        assert readme == "copy the sample to .env\n"
        check("git_diff_unstaged", 2)
        check("git_diff", 2, target="HEAD")
        git(repository, "add", "--update")
        check("git_diff_staged", 2)
        assert person.questions == []
        person.does("git", "git_commit", **where, message="More")
        [question] = person.questions
        assert ".env.production" in question["message"]
        assert "hidden" not in question["message"]
        for name in (".env.production", "config/secrets.yml"):
            person.declines("git", "git_show", **where, revision=f"HEAD:{name}")


def test_the_shell_offers_only_this_exact_command(repository):
    with served(shell=SHELL) as person:
        where = {"workdir": str(repository)}
        for _ in range(3):
            assert "part0.py" in person.does("shell", "run_command", command="ls ./src", **where)
        [question] = person.questions
        assert "runs whatever the files then hold" in offer_in(question)
        assert offer_in(person.declines("shell", "run_command", command="ls ./src"))
        for command in ("rm -r src", "ls && /bin/rm a", "cat .env", ": > a", "find src -delete"):
            assert (
                offer_in(person.declines("shell", "run_command", command=command, **where)) is None
            )


def test_the_memory_takes_notes_under_one_yes_and_asks_to_delete(tmp_path):
    with served({"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}, memory=MEMORY) as person:
        jam = {"name": "jam", "entityType": "food", "observations": []}
        person.does("memory", "create_entities", entities=[jam])
        note = {"entityName": "jam", "contents": ["sweet"]}
        person.does("memory", "add_observations", observations=[note])
        assert "sweet" in person.does("memory", "read_graph")
        assert len(person.questions) == 1
        assert offer_in(person.declines("memory", "delete_entities", entityNames=["jam"])) is None


def test_the_reads_of_github_are_told_from_its_writes():
    """No call reaches this server, since it can be pointed at no other address than GitHub's."""
    with served(github=GITHUB) as person:
        tools = {each["name"] for each in person.servers["github"].result("tools/list")["tools"]}
        reads = {name for name in tools if name.startswith(("get_", "list_", "search_"))}
        assert person.reads_of("github") == reads
        assert len(reads) == 14


def test_the_browser_offers_to_open_pages_and_asks_to_save_a_file(page):
    with served(browser=PLAYWRIGHT) as person:
        person.declines("browser", "browser_navigate", url=page)
        assert offer_in(person.declines("browser", "browser_navigate", url="file:///a")) is None
        assert offer_in(person.declines("browser", "browser_click", target="e1")) is None
        question = person.declines("browser", "browser_snapshot", filename="README.md")
        assert "saves a file" in question["message"]


def test_postgres_runs_a_plain_select_unasked():
    """Nothing listens at this port, so the server's own error shows that it got the call."""
    with served(db=[*POSTGRES, "postgresql://127.0.0.1:1/shop"]) as person:
        params = {"name": "query", "arguments": {"sql": "SELECT 1"}}
        assert "ECONNREFUSED" in str(person.servers["db"].request("tools/call", params))
        for sql in ("COMMIT; DROP TABLE jam", "SELECT refund(7)", "SELECT 1 INTO jam"):
            assert offer_in(person.declines("db", "query", sql=sql)) is None
