"""Finding the project, reading its table, and importing its entrypoint."""

import json
import re

import pytest
from support.project_cli import BANK, REPOSITORY, invoke, spawn, write

from mcptoolforge import __version__
from mcptoolforge._cli.target import choose_target

TABLE = '[tool.mcptoolforge]\nname = "from-table"\n'


def source(name, variable="server"):
    return f"from mcptoolforge import MCPServer\n{variable} = MCPServer({name!r})\n"


def contract(*args, cwd):
    result = invoke("inspect", "--json", *args, cwd=cwd)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*args, cwd):
    result = invoke("list", *args, cwd=cwd)
    assert (result.exit_code, result.stdout) == (1, "")
    assert len(result.stderr.splitlines()) <= 2
    return result.stderr


def test_a_flag_beats_the_table_which_beats_server_py(tmp_path):
    write(tmp_path, {"server.py": source("default"), "other.py": source("flag")})
    assert contract(cwd=tmp_path)["name"] == "default"
    write(tmp_path, {"pyproject.toml": TABLE + 'entrypoint = "app/bank.py"', "app/bank.py": BANK})
    found = contract(cwd=tmp_path)
    assert (found["name"], found["version"]) == ("from-table", "3")
    assert contract("--file", "other.py", cwd=tmp_path)["name"] == "flag"


def test_the_search_climbs_past_other_projects_and_paths_start_at_the_root(tmp_path):
    write(
        tmp_path,
        {
            "pyproject.toml": TABLE,
            "server.py": source("x") + "assert open('data.txt').read() == 'at the root'",
            "data.txt": "at the root",
            "lib/pyproject.toml": '[project]\nname = "lib"',
            "lib/deep/server.py": "raise SystemExit",
        },
    )
    assert contract(cwd=tmp_path / "lib/deep")["name"] == "from-table"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_saved_on_windows(tmp_path, encoding):
    (tmp_path / "server.py").write_bytes(source("x").replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "pyproject.toml").write_text("# café\n" + TABLE, encoding, newline="\r\n")
    assert contract(cwd=tmp_path)["name"] == "from-table"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[tool.mcptoolforge]", "'name' is required"),
        ("[tool]\nmcptoolforge = 3", "must be a table"),
        ("[tool.mcptoolforge]\nname = ''", "name must be a non-empty string"),
        (TABLE + "entrypont = 'a.py'", "Did you mean 'entrypoint'?"),
        (TABLE + "read-only = true", "Did you mean 'read_only'?"),
        (TABLE + "transport = 'ws'", "'stdio', 'http', 'streamable-http' or 'sse'"),
        (TABLE + "port = '80'", "port must be a number"),
        (TABLE + "workers = 0", "workers must be a whole number"),
        (TABLE + "tools = 'a'", "tools must be a list of strings"),
        (TABLE + "auth = 'token'", "set in Python"),
        (TABLE + "store = 'redis://x'", "not supported"),
        (TABLE + "port = ", "cannot be read"),
        (TABLE + "# caf\xe9", "line 3, is not UTF-8"),
    ],
)
def test_a_bad_table_is_named_with_its_remedy(tmp_path, table, message):
    (tmp_path / "pyproject.toml").write_text(table, "latin-1")
    error = refusal(cwd=tmp_path)
    assert message in error
    assert "pyproject.toml" in error


def test_flags_override_the_tables_settings_and_carry_over_to_any_folder(tmp_path, monkeypatch):
    project = tmp_path / "a project"
    write(project, {"pyproject.toml": TABLE + "read_only = true", "server.py": BANK})
    assert [tool["name"] for tool in contract(cwd=project)["tools"]] == ["balance"]
    monkeypatch.chdir(project)
    flags = choose_target({"read_only": False, "tags": ["money"]}).flags()
    found = contract(*flags, cwd=tmp_path)
    assert found["name"] == "from-table"
    assert [tool["name"] for tool in found["tools"]] == ["balance", "pay"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "no variable 'server'"),
        ("server = 'text'", "must be an MCPServer, not str"),
        (source("a", "app"), "named 'app'"),
        (source("a", "one") + source("b", "two"), "ambiguous.*one, two"),
    ],
)
def test_an_entrypoint_without_a_server(tmp_path, text, message):
    write(tmp_path, {"server.py": text})
    assert re.search(message, refusal(cwd=tmp_path))


def test_no_entrypoint(tmp_path):
    assert re.search("server.py.*\n.*mcptoolforge init", refusal(cwd=tmp_path))
    assert "absent.py" in refusal("--file", "absent.py", cwd=tmp_path)


def test_a_variable_can_be_picked(tmp_path):
    write(tmp_path, {"my-app.py": source("a") + source("b", "two")})
    assert contract("--file", "my-app.py", cwd=tmp_path)["name"] == "a"
    assert contract("--file", "my-app.py:two", cwd=tmp_path)["name"] == "b"


def test_a_sibling_that_imports_the_entrypoint_gets_the_same_server(tmp_path):
    tools = "from desk import server\nserver.add_tool(lambda: 1, name='one')"
    write(tmp_path, {"app/desk.py": source("a") + "import desk_tools", "app/desk_tools.py": tools})
    assert len(contract("--file", "app/desk.py", cwd=tmp_path)["tools"]) == 1


def test_an_entrypoint_in_a_package(tmp_path):
    write(
        tmp_path / "src/shop",
        {
            "__init__.py": "",
            "names.py": "NAME = 'shop'",
            "api/__init__.py": "",
            "api/main.py": "from ..names import NAME\nimport shop.names\n"
            "from mcptoolforge import MCPServer\nserver = MCPServer(NAME)",
        },
    )
    assert contract("--file", "src/shop/api/main.py", cwd=tmp_path)["name"] == "shop"


def test_an_entrypoint_named_like_a_standard_module_does_not_replace_it(tmp_path):
    write(tmp_path, {"json.py": source("a") + "import json\njson.dumps(1)"})
    assert contract("--file", "json.py", cwd=tmp_path)["name"] == "a"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("server.add_tool(print, name='a b')", "ToolRegistrationError"),
    ],
)
def test_a_fault_in_the_users_code_shows_their_frames_alone(tmp_path, text, error):
    write(tmp_path, {"server.py": source("a") + text})
    result = invoke("list", cwd=tmp_path)
    assert result.exit_code == 1
    assert error in result.stderr
    assert re.findall(r'File ".*?(\w+\.py)", line (\d+)', result.stderr) == [("server.py", "3")]


def test_an_unguarded_run_is_pointed_out(tmp_path):
    write(tmp_path, {"server.py": source("a") + "server.run()"})
    result = spawn("list", cwd=tmp_path)
    assert result.returncode == 1
    assert 'if __name__ == "__main__"' in result.stderr


def test_output_at_import_stays_out_of_json(tmp_path):
    noise = "import os\nprint('python')\nos.write(1, b'native')\n"
    write(tmp_path, {"server.py": noise + source("a")})
    result = spawn("inspect", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["name"] == "a"
    assert result.stderr == "python\nnative"


@pytest.mark.parametrize(
    "args",
    [
        ["nonsense"],
        ["list", "--file", "a.py", "--agents", "b"],
        ["list", "--base-url", "http://127.0.0.1"],
        ["list", "--openapi", "a.json", "--header", "no colon"],
        ["list", "--tools", ""],
        ["run", "--transport", "ws"],
        ["run", "--port", "9000"],
        ["call", "add", "a"],
    ],
)
def test_wrong_usage_exits_2(tmp_path, args):
    assert invoke(*args, cwd=tmp_path).exit_code == 2


@pytest.mark.parametrize("args", [["-v", "list"], ["list", "-v"]])
def test_verbose_comes_before_or_after_the_command(tmp_path, args):
    write(tmp_path, {"server.py": source("a")})
    assert "server.py" in invoke(*args, cwd=tmp_path).stderr


def test_the_version_and_a_mistyped_command(tmp_path):
    assert __version__ in invoke("--version", cwd=tmp_path).stdout
    assert "Did you mean 'list'?" in spawn("lst", cwd=tmp_path).stderr


def test_shell_completion(tmp_path):
    env = {
        "_MCPTOOLFORGE_COMPLETE": "bash_complete",
        "COMP_WORDS": "mcptoolforge run --transport s",
        "COMP_CWORD": "3",
    }
    found = spawn(cwd=tmp_path, env=env).stdout.split()
    assert found == ["plain,stdio", "plain,streamable-http", "plain,sse"]


def test_the_reference_has_every_command_and_key(tmp_path):
    page = (REPOSITORY / "docs/cli.md").read_text("utf-8")
    listing = invoke("--help", cwd=tmp_path).stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = [line.split()[0] for line in listing.splitlines()]
    assert {"run", "serve", "uninstall"} <= set(names)
    assert [name for name in names if not re.search(f"`{name}[` ]", page)] == []
