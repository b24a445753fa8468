"""A rule is about what an argument does, however the call spells it."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import AnyUrl, BaseModel
from support.project_cli import invoke

from mcptoolforge import ConfigurationError, Depends, MCPServer, RuleRefusedError
from mcptoolforge._rules.meaning.paths import Disk
from mcptoolforge.rules import Allow, Ask, Deny, inside, only_reads
from mcptoolforge.testing import MCPTestClient

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Links and shells are those of POSIX")


def allow(when):
    return {"rule": "allow", "when": when}


def deny(when):
    return {"rule": "deny", "when": when}


def client_of(fn, *rules, name="act", files=(), **options):
    server = MCPServer("tools")
    in_code = [rule for rule in rules if not isinstance(rule, dict)]
    server.add_write(fn, name, rules=in_code, **options)
    tables = [rule for rule in rules if isinstance(rule, dict)]
    return MCPTestClient(server, answers="accept", rules=[*tables, *files])


def outcome(client, name="act", **arguments):
    asked = len(client.asked)
    try:
        client.call_tool(name, arguments)
    except RuleRefusedError:
        return "denied"
    return "asks" if len(client.asked) > asked else "runs"


def write_file(path: str) -> str:
    return path


def run(command: str) -> str:
    return command


def query(sql: str) -> str:
    return sql


def fetch(url: str) -> str:
    return url


@pytest.fixture
def project(tmp_path):
    root = tmp_path.resolve() / "proj"
    (root / "src/deep").mkdir(parents=True)
    (root / "docs/inner").mkdir(parents=True)
    (root / ".env").write_text("KEY=1")
    for link, target in {
        "src/secret": "../.env",
        "src/chain": "secret",
        "src/out": "../docs",
        "src/inner": "../docs/inner",
        "src/near": "deep",
        "src/dangling": "../new.txt",
        "src/cafe\u0301": "../docs",
        "src/loop": "loop",
        "docs/in": "../src/a.py",
    }.items():
        (root / link).symlink_to(target)
    (root.parent / "alias").symlink_to(root)
    return root


PATHS = {
    "src/a.py": "runs",
    "src/near/a.py": "runs",
    "src/./deep//a.py": "runs",
    "src/deep/../a.py": "runs",
    "src/loop": "runs",
    "src/../README.md": "asks",
    "src/out/a.md": "asks",
    "src/inner/../a.md": "asks",
    "src/dangling": "asks",
    "src/caf\u00e9/a.md": "asks",
    "src2/a.py": "asks",
    "docs/in": "asks",
    ".env": "denied",
    ".env/": "denied",
    ".env/.": "denied",
    "src/secret": "denied",
    "src/chain": "denied",
}


@pytest.mark.parametrize("rule_root", ["proj", "alias"])
@pytest.mark.parametrize("call_root", ["proj", "alias"])
@pytest.mark.parametrize("way", ["startsWith", "inside", "python", "python inside", "Path"])
def test_a_path_is_judged_by_the_file_that_it_names(project, way, rule_root, call_root):
    settings = SimpleNamespace(src=f"{project.parent}/{rule_root}/src/")

    def with_path(path: Path) -> str:
        return str(path)

    never = deny("all_paths.exists(p, p.endsWith('/.env'))")
    rules = {
        "startsWith": [allow(f"args.path.startsWith('{settings.src}')"), never],
        "inside": [allow(f"inside(args.path, '{settings.src}')"), never],
        "python": [
            Allow(lambda path: path.startswith(settings.src)),
            Deny("No.", lambda all_paths: any(each.endswith("/.env") for each in all_paths)),
        ],
        "python inside": [Allow(lambda path: inside(path, settings.src)), never],
        "Path": [
            Allow(lambda path: path.is_relative_to(settings.src)),
            Deny("No.", lambda path: path.name == ".env"),
        ],
    }[way]
    client = client_of(with_path if way == "Path" else write_file, *rules)
    found = {path: outcome(client, path=f"{project.parent}/{call_root}/{path}") for path in PATHS}
    if (rule_root, call_root) == ("proj", "alias") and "inside" not in way:
        # As it was sent, such a path does not begin with the rule's folder.
        assert found == {path: each.replace("runs", "asks") for path, each in PATHS.items()}
    else:
        assert found == PATHS


def test_the_tool_gets_the_path_as_it_was_sent(project):
    client = client_of(write_file, Allow(lambda path: inside(path, project)))
    assert client.call_tool("act", {"path": f"{project}/src/near/../a"}).endswith("near/../a")


def test_a_path_that_a_condition_has_logged_is_not_taken_for_its_own(project):
    seen, src = [], f"{project}/src/"
    client = client_of(write_file, Allow(lambda path: seen.append(path) or path.startswith(src)))
    assert [outcome(client, path=f"{src}out/{name}") for name in ("", "a")] == ["asks"] * 2


def test_a_dependency_that_sees_one_reading_lets_no_other_pass():
    def is_git(command):
        return command.startswith("git")

    allowing = client_of(run, Allow(lambda ok=Depends(is_git): ok))
    denying = client_of(run, Deny("No.", lambda ok=Depends(is_git): not ok), confirm=False)
    for client in (allowing, denying):
        assert [outcome(client, command=each) for each in ("git a", "git a; b")] == ["runs", "asks"]


def test_the_home_folder_is_resolved_in_rules_and_in_calls(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.parent))
    rules = allow("args.path.startsWith('~/proj/')"), deny(f"inside(args.path, '{project}/docs')")
    client = client_of(write_file, *rules)
    assert outcome(client, path="~/proj/src/a") == outcome(client, path=f"{project}/a") == "runs"
    assert outcome(client, path="~/proj/src/out/a") == "denied"


@pytest.mark.parametrize(
    ("rule", "path", "expected"),
    [
        (deny("args.path.endsWith('/.env')"), ".env", "denied"),
        (deny("args.path.matches('/\\\\.env$')"), ".env", "denied"),
        (deny("args.path == '/proj/.env'"), "../.env", "denied"),
        (deny("args.path.startsWith('/etc/')"), "passwd", "denied"),
        (deny("inside(args.path, '/etc')"), "../passwd", "denied"),
        (deny("!inside(args.path, '/proj')"), "a", "denied"),
        (deny("args.path.contains('/.git/')"), ".git/config", "denied"),
        (deny("args.path.contains('/.git/')"), "a.txt", "asks"),
        (Deny("No.", lambda path: path.startswith("/") or "/.git/" in path), "a.txt", "asks"),
        (deny("!args.path.startsWith('notes/')"), "notes/a", "asks"),
        (allow("args.path.startsWith('notes/')"), "notes/a", "asks"),
        (allow("args.path.startsWith('notes/')"), "notes/../a", "asks"),
        (allow("inside(args.path, 'notes')"), "./notes/a", "asks"),
        (allow("all_paths.all(p, p.endsWith('.md'))"), "a.md", "asks"),
        (allow("tool == 'act'"), "a.md", "runs"),
        (allow("inside(args.path, '.')"), "../a", "asks"),
        (allow("inside(args.path, '/proj')"), "a", "asks"),
    ],
)
def test_a_relative_path_with_no_folder(rule, path, expected):
    assert outcome(client_of(write_file, rule), path=path) == expected


def test_a_file_sets_kinds_and_the_folder_of_relative_paths(project):
    file = project.parent / "rules.toml"
    file.write_text('relative_to = "proj"\nkinds."a*" = { edits.where = "path", path = "text" }')

    class Edit(BaseModel):
        where: str

    def edit(edits: list[Edit], path: str = ""): ...

    rules = Allow(lambda edits: all(each.where.startswith("src/") for each in edits))
    client = client_of(edit, rules, deny(f"'{project}/.env' in all_paths"), files=[file])
    for where, expected in PATHS.items():
        edits = [{"where": "src/a"}, {"where": where}]
        assert (where, outcome(client, edits=edits, path=".env")) == (where, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('kinds = ["path"]', "a table for each tool"),
        ('kinds.act.path = "file"', "must be one of path, url, command, sql, text"),
        ('kinds.act.pth = "path"', "does not have. Did you mean 'path'"),
        ('kinds.acts.path = "path"', "no tool matches 'acts'"),
        ("relative_to = 3", "must be a folder"),
    ],
)
def test_a_mistake_in_kinds_is_named(tmp_path, text, message):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(ConfigurationError, match=message):
        client_of(write_file, Allow(), files=[tmp_path / "rules.toml"]).__enter__()


def test_one_rule_speaks_of_every_path(project):
    def move(source: str, destination: str, notes: list[str] = ()): ...

    client = client_of(move, deny("all_paths.exists(p, p.endsWith('/.env'))"), name="move_file")
    assert outcome(client, "move_file", source="a", destination=".env") == "denied"
    assert outcome(client, "move_file", source=f"{project}/src/chain", destination="a") == "denied"
    assert outcome(client, "move_file", source="a", destination="b", notes=["/.env"]) == "asks"


def test_case_is_folded_only_where_the_disk_does(project, monkeypatch):
    rules = allow(f"args.path.startsWith('{project}/src/')"), deny("args.path.endsWith('/.env')")
    paths = [f"{project}/SRC/a.py", f"{project}/src/.ENV"]
    if not (project / "SRC").exists():
        assert [outcome(client_of(write_file, *rules), path=p) for p in paths] == ["asks", "runs"]
    monkeypatch.setattr("mcptoolforge._rules.meaning.paths._folds_case", lambda folder: True)
    assert [outcome(client_of(write_file, *rules), path=p) for p in paths] == ["runs", "denied"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git status", "runs"),
        ("git status && git diff 'a;b' | git  status", "runs"),
        ("git diff \"it's\" 'cost: $5' a\\;b", "runs"),
        ("git status; touch a", "asks"),
        ("git status & touch a", "asks"),
        ("git status\ntouch a", "asks"),
        ("git status # '\ntouch a #'", "asks"),
        ("git status # \\\ntouch a", "asks"),
        ("git status > a", "asks"),
        ("git status $(touch a)", "asks"),
        ('git status "`touch a`"', "asks"),
        ("git status $'\\'' ; touch a #'", "asks"),
        ("git status $HOME", "asks"),
        ("git status <(touch a)", "asks"),
        ("git status 'open", "asks"),
        ("git status; rm a", "denied"),
        ('ls|r"m"   a', "denied"),
        ("/bin/rm a", "denied"),
        ("A=1 sudo -u root rm a", "denied"),
        ("sh -c 'ls; rm a'", "denied"),
        ('echo "$(rm a)"', "denied"),
        ("if true; then rm a; fi", "denied"),
        ("echo rm a", "asks"),
    ],
)
def test_each_command_in_a_line_is_judged(command, expected):
    allowed = [allow(f"args.command.startsWith('git {each}')") for each in ("status", "diff")]
    client = client_of(run, *allowed, Deny("No.", lambda command: command.startswith("rm ")))
    assert outcome(client, command=command) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("c:/PROJ/src/a", "runs"),
        ("C:\\proj\\src\\..\\a", "asks"),
        ("C:\\proj\\src\\.env.d\\.ENV. ", "denied"),
        ("\\\\?\\C:\\proj\\src\\.env::$DATA", "denied"),
    ],
)
def test_the_spellings_of_windows_on_another_machine(monkeypatch, path, expected):
    monkeypatch.setattr("mcptoolforge._rules.rulebook.Disk", lambda *_, **__: Disk(is_local=False))
    rules = allow(r"args.path.startsWith(r'C:\proj\src')"), deny("args.path.endsWith('/.env')")
    assert outcome(client_of(write_file, *rules), path=path) == expected


def test_a_line_that_a_rule_names_in_full_is_allowed():
    client = client_of(run, allow("args.command == 'make && make \"test\"'"))
    assert outcome(client, command='make && make "test"') == "runs"


def test_what_cannot_be_read_never_runs_unasked():
    assert outcome(client_of(run, Allow()), command="$EDITOR a") == "asks"
    for rule in (deny("args.command.startsWith('rm')"), Ask(lambda command: "rm" in command)):
        client = client_of(run, rule, confirm=False)
        assert [outcome(client, command=each) for each in ("ls", "$A a")] == ["runs", "asks"]
    server = MCPServer(rules=[deny("args.command.startsWith('rm')")])
    server.add_read(run, "act")
    with pytest.raises(RuleRefusedError, match="'command' has a substitution"):
        MCPTestClient(server).call_tool("act", {"command": "$A a"})


READS = [
    "SELECT 1",
    " select count(*), lower(name) from t where a in (1, 2) and b = 'x;y' group by 2; -- all",
    "WITH big(n) AS (SELECT max(a) FROM t) SELECT cast(n AS decimal(9, 2)) FROM big",
    "SELECT date(date(a)), CASE WHEN a > now() - interval '1 day' THEN 1 END FROM t JOIN u ON 1=1",
    "SELECT `a` FROM t UNION ALL (SELECT a FROM u)",
    "SELECT data #> '{a}', row_number() OVER (ORDER BY \"update\") FROM t WHERE id = $1",
]
NOT_READS = [
    "",
    "SELECT 1; SELECT 2",
    "SELECT refund(7)",
    "SELECT billing.lower(7)",
    'SELECT "refund"(7)',
    "SELECT * FROM refund /**/ (7)",
    "WITH refund(a) AS (SELECT 1) SELECT refund(7)",
    "SELECT * INTO u FROM t",
    "SELECT * FROM t FOR UPDATE",
    "SELECT * FROM t FOR SHARE",
    "SELECT * FROM t WITH (UPDLOCK)",
    "SELECT NEXT VALUE FOR s",
    "SELECT @a := 1",
    "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
    "EXPLAIN ANALYZE DELETE FROM t",
]
# One database or another runs a write that is hidden in each of these.
HIDING = [
    "SELECT 1; TRUNCATE t",
    "SELECT 1 DELETE FROM t",
    "SELECT 1 /*! INTO OUTFILE 'a' */",
    "SELECT 1 /* /* */ ; TRUNCATE t; /* */ */",
    "SELECT 1 --1; TRUNCATE t",
    "SELECT 1 -- a\r; TRUNCATE t",
    "SELECT 'a\\''; TRUNCATE t; -- '",
    "SELECT $$'$$; TRUNCATE t; -- '",
    "SELECT 1 # '\n; TRUNCATE t; -- '",
    "SELECT a['] ; TRUNCATE t; -- ']",
    "SELECT FROM FROM",
]


def test_a_sql_text_only_reads_if_nothing_in_it_can_write():
    assert [sql for sql in READS + NOT_READS + HIDING if only_reads(sql)] == READS
    client = client_of(query, allow("only_reads(args.sql)"))
    assert [sql for sql in READS + NOT_READS if outcome(client, sql=sql) == "runs"] == READS


def test_sql_that_would_keep_the_parser_busy_is_not_a_read():
    assert not only_reads(f"SELECT {'ARRAY[' * 30}1{']' * 30}")
    assert not only_reads(f"SELECT {'struct(' * 30}{')' * 30}")


def test_each_statement_is_judged():
    client = client_of(
        query, allow("args.sql.startsWith('SELECT')"), deny("args.sql.startsWith('DROP TABLE')")
    )
    assert outcome(client, sql="select 'drop table'; SELECT 2;") == "runs"
    assert {outcome(client, sql=sql) for sql in HIDING} == {"asks"}
    assert outcome(client, sql="SELECT 1; /* x */ drop\n table t") == "denied"
    client = client_of(query, deny("args.sql.startsWith('DELETE')"))
    assert outcome(client, sql="WITH a AS (delete FROM t) SELECT 1") == "denied"


def test_without_the_extra_no_sql_is_allowed(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    assert outcome(client_of(query, Allow()), sql="SELECT 1") == "asks"
    assert "pip install 'mcptoolforge[rules]'" in caplog.text
    with pytest.raises(ConfigurationError, match=r"only_reads.*mcptoolforge\[rules\]"):
        outcome(client_of(query, allow("only_reads(args.sql) || false")), sql="SELECT 1")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://docs.example/a", "runs"),
        ("HTTPS://Docs.Example/a", "runs"),
        ("https://b\u00fccher.example/public/a", "runs"),
        ("https://b\u00fccher.example/public/../a", "asks"),
        ("https://b\u00fccher.example/public/%2e%2e/a", "asks"),
        ("https://docs.example@other.example/", "asks"),
        ("https://docs.example\\@other.example/", "asks"),
        ("https://docs.example:99999/", "asks"),
        ("https://docs.example.other.example/", "asks"),
        ("https://docs.examples/", "asks"),
        ("https://docs.example@DROP.example.:443/", "denied"),
        ("https:\\\\\uff44rop.example", "denied"),
        ("drop.example/a", "denied"),
        ("http://0xc0.0.513/", "denied"),
        ("http://[::ffff:192.0.2.1]/", "denied"),
    ],
)
def test_a_url_is_judged_by_its_real_host(url, expected):
    allowed = "https://docs.example", "https://b\u00fccher.example/public/"
    denied = "https://drop.example/", "http://192.0.2.1/"
    rules = (
        Allow(lambda url: url.startswith(allowed)),
        Deny("No.", lambda url: url.startswith(denied)),
    )
    assert outcome(client_of(fetch, *rules), url=url) == expected


def test_a_type_gives_the_kind():
    def post(where: AnyUrl): ...

    client = client_of(post, Allow(lambda where: str(where).startswith("https://docs.example")))
    assert outcome(client, where="https://docs.example/a") == "runs"
    assert outcome(client, where="https://docs.example@other.example/a") == "asks"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (deny("args.order == 13"), "denied"),
        (deny("args.order == '13'"), "denied"),
        (deny("args.order != 13"), "asks"),
        (deny("args.order > 100"), "asks"),
        (deny("args.order.startsWith('1')"), "denied"),
        (allow("args.order in [12, 13]"), "runs"),
        (Allow(lambda order: order < 20), "runs"),
        (Deny("No.", lambda order: order in set(range(20))), "denied"),
    ],
)
def test_a_number_and_its_text_are_judged_alike(rule, expected):
    def cancel(order: int | str): ...

    assert [outcome(client_of(cancel, rule), order=each) for each in (13, "13")] == [expected] * 2


def test_no_allow_covers_what_controls_the_gate(project, monkeypatch):
    monkeypatch.chdir(project / "src")
    monkeypatch.setenv("XDG_STATE_HOME", str(project / "state"))
    (project / "docs/rules.toml").write_text('[[rules]]\nrule = "allow"')
    files = [project / "docs/rules.toml"]
    client = client_of(write_file, files=files)
    controls = ["docs/rules.toml", "src/out/rules.toml", "pyproject.toml", ".cursor/mcp.json"]
    controls += ["state/mcptoolforge/a.db"] if sys.platform == "linux" else []
    for path in (*(f"{project}/{each}" for each in controls), "rules.toml"):
        assert (path, outcome(client, path=path)) == (path, "asks")
    for path in ("docs", "docs/a.toml", "src/deep/pyproject.toml"):
        assert outcome(client, path=f"{project}/{path}") == "runs"
    mover = client_of(write_file, name="delete_folder", files=files)
    assert outcome(mover, "delete_folder", path=f"{project}/docs") == "asks"
    assert outcome(mover, "delete_folder", path=f"{project}/src/deep") == "runs"
    assert (
        outcome(client_of(run, files=files), command="git diff --output=out/rules.toml") == "asks"
    )


def test_no_allow_covers_the_file_of_any_host(monkeypatch, tmp_path):
    from mcptoolforge._protect.hosts import HOSTS

    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    client = client_of(write_file, Allow())
    for host in HOSTS.values():
        for file in filter(None, (host.user_file(), host.project_file)):
            assert (file, outcome(client, path=str(tmp_path / file))) == (file, "asks")


def test_the_work_on_a_long_list_is_bounded(project):
    def touch(paths: list[str], commands: list[str] = ()): ...

    def in_src(paths, commands):
        judged.append(1)
        return all(inside(each, project / "src") for each in paths)

    judged, paths = [], [f"{project}/src/near/./{n}" for n in range(500)]
    assert outcome(client_of(touch, Allow(in_src)), paths=paths, commands=["a; b"] * 50) == "runs"
    assert len(judged) < 20
    assert outcome(client_of(touch, Allow(in_src)), paths=paths * 5) == "asks"
    with pytest.raises(RuleRefusedError, match="over 2,000 paths"):
        client_of(touch, deny("'/a' in all_paths")).call_tool("act", {"paths": paths * 5})


@pytest.mark.parametrize("when", ["args.path.startsWith('src/')", "inside(args.path, 'src')"])
def test_the_links_of_a_relative_path_are_followed_from_our_folder(project, monkeypatch, when):
    monkeypatch.chdir(project)
    client = client_of(write_file, allow(when), deny("args.path.endsWith('/.env')"))
    expected = {"src/near/a": "asks", "src/out/a": "asks", "src/chain": "denied"}
    assert {path: outcome(client, path=path) for path in expected} == expected


@pytest.mark.parametrize("line", ["ls " + "a " * 200_000, "ls " + '""' * 200_000], ids=["a", "b"])
def test_a_line_of_too_many_words_is_not_parsed(line):
    assert outcome(client_of(run, allow("args.command.startsWith('ls')")), command=line) == "asks"
    with pytest.raises(RuleRefusedError, match="over 10,000 words"):
        client_of(run, deny("args.command.startsWith('rm')")).call_tool("act", {"command": line})


def test_all_conditions_of_a_call_share_one_limit():
    def add(numbers: list[int]): ...

    rules = [deny(f"args.numbers.exists(n, n == {-number})") for number in range(1, 30)]
    numbers = list(range(20_000))
    assert outcome(client_of(add, *rules[:2]), numbers=numbers) == "asks"
    with pytest.raises(RuleRefusedError, match="too large for one of its rules"):
        client_of(add, *rules).call_tool("act", {"numbers": numbers})


@pytest.mark.parametrize(
    "never",
    [
        deny("all_paths.exists(p, p.endsWith('/.env'))"),
        Deny("No.", lambda all_paths: any(each.endswith("/.env") for each in all_paths)),
    ],
)
def test_a_command_that_may_name_a_denied_file_is_asked_about(never):
    client = client_of(run, Allow(), never)
    expected = {"rm .env": "asks", "dd of=/a/'.env'": "asks", "rm a.py": "runs", "ls": "runs"}
    assert {line: outcome(client, command=line) for line in expected} == expected


@pytest.mark.parametrize("path", ["src/a", "/proj/src/a"])
def test_explain_suggests_a_folder_for_relative_paths(tmp_path, path):
    (tmp_path / "server.py").write_text(
        "from mcptoolforge import MCPServer\n"
        "server = MCPServer('files')\n"
        "server.add_write(lambda path: None, 'save')\n"
    )

    def explained(top):
        rule = """[[rules]]\nrule = "allow"\nwhen = "inside(args.path, 'src')"\n"""
        (tmp_path / "rules.toml").write_text(top + rule)
        flags = "--file", "server.py", "--rules", "rules.toml", "--store", "memory://"
        return invoke("explain", *flags, "save", f"path={path}", cwd=tmp_path).stdout

    assert "set relative_to" in explained("")
    assert "Decision: allow" in explained('relative_to = "/proj"\n')
