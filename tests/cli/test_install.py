"""`install` and `uninstall`, on files in a temporary home folder."""

import itertools
import json
import os
import re
import stat
import sys
import tomllib
import types
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from support.project_cli import invoke, spawn, write

SERVER = '''
import os

from mcptoolforge import MCPServer

if os.environ.get("MODE") == "broken":
    raise RuntimeError("no such mode")

server = MCPServer("notes")


@server.read
def variable(name: str) -> str:
    """Read a variable."""
    return os.environ.get(name, "unset")
'''
HANDWRITTEN = (
    b'\xef\xbb\xbf// mine\r\n{\r\n\t"mcpServers": {\r\n\t\t"caf\xc3\xa9": {"command": "x",}, '
    b"/* caf\xe9 */\r\n\t},\r\n}"
)
MOVING_VARIABLES = (
    *("APPDATA", "LOCALAPPDATA", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"),
    *("GEMINI_CLI_HOME", "CLINE_DIR", "CLINE_DATA_DIR", "CLINE_MCP_SETTINGS_PATH"),
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No host of whoever runs the tests is in reach, by its files or by its command."""
    home = tmp_path / "home"
    (home / "bin").mkdir(parents=True)
    for name in MOVING_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, folder in {"HOME": home, "USERPROFILE": home, "PATH": home / "bin"}.items():
        monkeypatch.setenv(name, str(folder))
    return home


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "Zoë's project", {"server.py": SERVER})
    return tmp_path / "Zoë's project"


@pytest.fixture
def file(home):
    (home / ".cursor").mkdir()
    return home / ".cursor/mcp.json"


def servers(file):
    return json.loads(file.read_bytes())["mcpServers"]


async def test_the_entry_serves_the_official_client_from_any_folder(project, file, tmp_path):
    done = spawn("install", "cursor", "--env", "KEY=a=b ü", cwd=project)
    assert "Added 'notes'" in done.stdout
    entry = servers(file)["notes"]
    assert Path(entry["command"]).is_absolute()
    write(tmp_path / "elsewhere", {"click.py": "raise SystemExit('a stray module')"})
    async with Client(StdioServerParameters(**entry, cwd=tmp_path / "elsewhere")) as client:
        assert (await client.call_tool("variable", {"name": "KEY"})).content[0].text == "a=b ü"


def test_the_rest_of_the_file_stays_and_repeating_is_harmless(project, file):
    file.write_bytes(HANDWRITTEN)
    said = invoke("install", "cursor", cwd=project).stdout
    backup = Path(re.search(r"as it was is in (.*)\.", said)[1])
    installed = file.read_bytes()
    cut = HANDWRITTEN.index(b"\r\n\t},")
    assert installed.startswith(HANDWRITTEN[:cut] + b'\r\n\t\t"notes": {\r\n')
    assert installed.endswith(HANDWRITTEN[cut:])

    assert "Nothing changed" in invoke("install", "cursor", cwd=project).stdout
    assert (file.read_bytes(), backup.read_bytes()) == (installed, HANDWRITTEN)

    assert "Removed 'notes'" in invoke("uninstall", "cursor", cwd=project).stdout
    again = invoke("uninstall", "cursor", cwd=project)
    assert (again.exit_code, "Nothing changed" in again.stdout) == (0, True)
    assert file.read_bytes() == HANDWRITTEN
    assert set(file.parent.iterdir()) == {file}


def test_the_shells_variables_are_not_passed_and_a_failure_writes_nothing(
    project, file, monkeypatch
):
    write(project, {"server.py": SERVER + "os.environ['SHOP_KEY']"})
    monkeypatch.setenv("SHOP_KEY", "in the shell")
    done = invoke("install", "cursor", cwd=project)
    assert done.exit_code == 1
    assert "KeyError: 'SHOP_KEY'" in done.stderr
    assert "--env K=V" in done.stderr
    assert not list(file.parent.iterdir())


def test_settings_added_to_the_entry_are_kept_and_tried(project, file):
    env = {"MODE": "broken", "TOKEN": "${input:token}"}
    old = {"command": "old", "args": ["--file", str(project / "server.py")], "timeout": 9}
    file.write_text(before := json.dumps({"mcpServers": {"notes": old | {"env": env}}}))
    assert "no such mode" in invoke("install", "cursor", cwd=project).stderr
    assert file.read_text() == before
    assert "Replaced" in invoke("install", "cursor", "--env", "MODE=fine", cwd=project).stdout
    entry = servers(file)["notes"]
    assert (entry["command"], entry["timeout"]) == (sys.executable, 9)
    assert entry["env"] == env | {"MODE": "fine"}


def test_another_servers_secrets_do_not_pass_to_one_of_the_same_name(project, file):
    file.write_text('{"mcpServers": {"mine": {"command": "npx", "env": {"TOKEN": "t"}}}}')
    assert "Replaced 'mine'" in invoke("install", "cursor", "--name", "mine", cwd=project).stdout
    assert servers(file)["mine"].keys() == {"command", "args"}


def test_a_file_that_cannot_be_parsed_is_left_alone_with_its_line_named(project, file):
    file.write_text(broken := '{\n  "mcpServers": {}\n  "theme": 1\n}')
    for command in ("install", "uninstall"):
        done = invoke(command, "cursor", cwd=project)
        assert (done.exit_code, "line 3" in done.stderr) == (1, True)
    assert (file.read_text(), list(file.parent.iterdir())) == (broken, [file])


def test_utf_16_is_named(project, file):
    file.write_text("{}", "utf-16")
    assert "saved as UTF-16" in invoke("uninstall", "cursor", cwd=project).stderr


@posix_only
def test_permissions_and_a_link_are_kept(project, file, home):
    real = home / "dotfiles.json"
    real.write_text('{"mcpServers": {"notes": {}}}')
    real.chmod(0o640)
    file.symlink_to(real)
    invoke("uninstall", "cursor", cwd=project)
    assert (file.is_symlink(), servers(real)) == (True, {})
    assert {stat.S_IMODE(one.stat().st_mode) for one in file.parent.iterdir()} == {0o640}


def test_a_write_that_fails_leaves_the_file_whole(project, file, monkeypatch):
    def fail_at_the_file(source, destination, replace=os.replace):
        if Path(destination).name == file.name:
            raise OSError("the disk is full")
        replace(source, destination)

    file.write_text(before := '{"mcpServers": {"notes": {}}}')
    monkeypatch.setattr(os, "replace", fail_at_the_file)
    assert "the disk is full" in invoke("uninstall", "cursor", cwd=project).stderr
    assert [one.read_text() for one in file.parent.iterdir()] == [before]


def test_print_shows_the_entry_with_its_flags_and_writes_nothing(project, home):
    done = invoke("install", "codex", "--print", "--read-only", "--env", "A=1", cwd=project)
    entry = tomllib.loads(done.stdout)["mcp_servers"]["notes"]
    assert (entry["args"][-1], entry["env"]) == ("--read-only", {"A": "1"})
    assert str(home / ".codex" / "config.toml") in done.stderr
    assert not (home / ".codex").exists()


def test_codex_is_told_to_wait_unless_the_user_has_said_otherwise(project, home):
    write(project, {"server.py": SERVER + "import time\ntime.sleep(1)"})
    file = home / ".codex/config.toml"
    done = invoke("install", "codex", cwd=project)
    assert tomllib.loads(file.read_text("utf-8"))["mcp_servers"]["notes"]["required"] is True
    assert ("required = true" in done.stdout, done.stderr) == (True, "")
    file.write_bytes(file.read_bytes().replace(b"required = true", b"required = false"))
    again = invoke("install", "codex", cwd=project)
    assert "Nothing changed" in again.stdout
    assert "codex leaves it out of the turn" in again.stderr


@pytest.mark.parametrize(
    ("host", "setting", "flags", "added"),
    [
        ("claude-desktop", "", [], "page"),
        ("gemini-cli", "", [], "page"),
        ("claude-desktop", "", ["--without-elicitation", "approve"], "approve"),
        (
            "claude-desktop",
            ", without_elicitation=os.environ['WAY']",
            ["--env", "WAY=refuse"],
            None,
        ),
        ("cursor", "", [], None),
    ],
)
def test_a_host_that_cannot_ask_gets_the_page_unless_somebody_has_chosen(
    project, host, setting, flags, added
):
    write(project, {"server.py": SERVER.replace('"notes"', f'"notes"{setting}')})
    done = invoke("install", host, "--print", *flags, cwd=project)
    arguments = json.loads(done.stdout)["mcpServers"]["notes"]["args"]
    assert dict(itertools.pairwise(arguments)).get("--without-elicitation") == added


def test_geminis_need_of_a_trusted_folder_is_named(project):
    assert "not trusted" in invoke("install", "gemini-cli", cwd=project).stdout


def test_the_projects_file_is_at_its_root_and_has_the_tables_name(project):
    write(project, {"pyproject.toml": '[tool.mcptoolforge]\nname = "desk"', "deep/x.txt": ""})
    done = invoke("install", "vscode", "--project", "--env", "A=1", cwd=project / "deep")
    assert "do not commit secrets" in done.stderr
    file = project / ".vscode/mcp.json"
    assert json.loads(file.read_bytes())["servers"]["desk"]["type"] == "stdio"
    assert sys.platform == "win32" or stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_name_that_the_host_refuses_is_refused(project, home):
    done = invoke("install", "codex", "--name", "My notes", cwd=project)
    assert (done.exit_code, "--name My-notes" in done.stderr) == (1, True)
    assert not (home / ".codex").exists()


def test_what_the_host_would_drop_is_a_warning(project, file):
    done = invoke("install", "cursor", "--name", "n" * 55, cwd=project)
    assert (done.exit_code, "cursor drops the tool" in done.stderr) == (0, True)


def test_a_server_with_no_tools_can_be_installed(project, file):
    write(project, {"server.py": "import mcptoolforge\nserver = mcptoolforge.MCPServer('bare')"})
    assert "lists 0 tool" in invoke("install", "cursor", cwd=project).stdout


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["emacs"], "claude-desktop"),
        (["cursor", "--env", "KEY"], "KEY=VALUE"),
        (["cursor", "--name", " "], "empty"),
        (["claude-desktop", "--project"], "Leave out --project"),
    ],
)
def test_wrong_usage_names_the_remedy(project, words, said):
    done = invoke("install", *words, cwd=project)
    assert (done.exit_code, said in done.stderr) == (2, True)


def test_a_broken_server_can_be_uninstalled_by_name(project, file):
    file.write_text('{"mcpServers": {"notes": {}}}')
    write(project, {"server.py": "1 / 0"})
    assert "--name" in invoke("uninstall", "cursor", cwd=project).stderr
    invoke("uninstall", "cursor", "--name", "notes", cwd=project)
    assert servers(file) == {}


@posix_only
def test_claude_codes_user_file_is_changed_by_its_own_command(project, home):
    claude, said = home / "bin/claude", home / "said.txt"
    claude.write_text(f"#!/bin/sh\nprintf '%s\\n' \"$@\" >> '{said}'\n")
    claude.chmod(0o755)
    (home / ".claude.json").write_text(before := '{"mcpServers": {"notes": {}}}')
    assert invoke("install", "claude-code", cwd=project).exit_code == 0
    *words, entry = said.read_text().splitlines()
    assert " ".join(words) == "mcp remove --scope user -- notes mcp add-json --scope user -- notes"
    assert json.loads(entry)["type"] == "stdio"
    assert (home / ".claude.json").read_text() == before
    invoke("install", "claude-code", "--env", "TOKEN=s3cret", cwd=project)
    assert "s3cret" not in said.read_text()
    assert servers(home / ".claude.json")["notes"]["env"] == {"TOKEN": "s3cret"}
    claude.write_text("#!/bin/sh\necho 'not today' >&2; exit 1\n")
    assert "failed: not today" in invoke("uninstall", "claude-code", cwd=project).stderr


SETTINGS = {"linux": ".config", "darwin": "Library/Application Support", "win32": "AppData/Roaming"}
USER_FILES = [
    ("claude-desktop", "{settings}/Claude/claude_desktop_config.json"),
    ("claude-code", ".claude.json"),
    ("cursor", ".cursor/mcp.json"),
    ("vscode", "{settings}/Code/User/mcp.json"),
    ("cline", ".cline/data/settings/cline_mcp_settings.json"),
    (
        "cline",
        "{settings}/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    ),
    ("gemini-cli", ".gemini/settings.json"),
    ("codex", ".codex/config.toml"),
]


def pose_as(system, monkeypatch):
    posing = types.SimpleNamespace(platform=system)
    monkeypatch.setattr("mcptoolforge._protect.hosts.sys", posing)


def is_edited(host, folder, name, *flags):
    section = "servers" if host == "vscode" else "mcpServers"
    text = "[mcp_servers.old]\n" if host == "codex" else json.dumps({section: {"old": {}}})
    write(folder, {name: text})
    invoke("uninstall", host, "--name", "old", *flags, cwd=folder)
    return "old" not in (folder / name).read_text()


@pytest.mark.parametrize("system", SETTINGS)
@pytest.mark.parametrize(("host", "name"), USER_FILES)
def test_each_hosts_file_on_each_system(home, monkeypatch, system, host, name):
    pose_as(system, monkeypatch)
    assert is_edited(host, home, name.format(settings=SETTINGS[system]))


def test_the_windows_store_build_has_a_file_of_its_own(home, monkeypatch):
    pose_as("win32", monkeypatch)
    write(home, {"AppData/Roaming/Claude/claude_desktop_config.json": "{}"})
    private = "AppData/Local/Packages/Claude_abc/LocalCache/Roaming/Claude"
    assert is_edited("claude-desktop", home, f"{private}/claude_desktop_config.json")


@pytest.mark.parametrize(
    ("system", "variable", "host", "name"),
    [
        ("linux", "XDG_CONFIG_HOME", "vscode", "Code/User/mcp.json"),
        ("win32", "APPDATA", "vscode", "Code/User/mcp.json"),
        ("darwin", "CODEX_HOME", "codex", "config.toml"),
    ],
)
def test_a_variable_moves_the_file(project, monkeypatch, system, variable, host, name):
    pose_as(system, monkeypatch)
    monkeypatch.setenv(variable, str(project))
    assert is_edited(host, project, name)


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("claude-code", ".mcp.json"),
        ("cursor", ".cursor/mcp.json"),
        ("vscode", ".vscode/mcp.json"),
        ("gemini-cli", ".gemini/settings.json"),
        ("codex", ".codex/config.toml"),
    ],
)
def test_each_hosts_project_file(project, host, name):
    assert is_edited(host, project, name, "--project")
