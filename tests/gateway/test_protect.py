"""`protect` and `unprotect`, on a host's file as a person keeps it."""

import json
import shutil
import stat
import sys
import tomllib
from pathlib import Path

import pytest
from gateway.harness import Upstream, text_of
from support.http_server import HttpServer
from support.project_cli import invoke, spawn, write
from support.stdio import StdioServer

from mcptoolforge._store.locations import state_folder


def forget_backups():
    shutil.rmtree(state_folder() / "backups")


def saved(name, text):
    file = Path.home() / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    return file


def test_each_server_that_works_is_protected_and_comes_back_as_it_was(tmp_path):
    upstream = Upstream(tmp_path / "it's here")
    with HttpServer.run(*Upstream(tmp_path / "remote").flags) as remote:
        servers = {
            "local": upstream.entry | {"env": {"TOKEN": "s3cret"}, "autoApprove": ["echo"]},
            "remote": {"url": remote.url, "headers": {"Authorization": "Bearer s3cret"}},
            "gone": {"command": "no-such-program"},
            "asks": {"command": "x", "env": {"KEY": "${input:key}"}},
        }
        before = json.dumps({"mcpServers": servers, "theme": 1}, indent=3).replace("\n", "\r\n")
        file = saved(".cursor/mcp.json", before)
        done = spawn("protect", "cursor", cwd=tmp_path)
        assert (done.returncode, done.stderr) == (1, "Left unprotected: gone, asks\n")
        said = done.stdout
        assert said.count("Asked about first: save, die, ask_and_save") == 2
        assert "'no-such-program' was not found" in said and "only its host can fill in" in said

        after = file.read_bytes()
        entries = json.loads(after)["mcpServers"]
        assert (entries["gone"], entries["asks"]) == (servers["gone"], servers["asks"])
        for entry in (entries["local"], entries["remote"]):
            assert "s3cret" not in json.dumps(entry["args"])
            with StdioServer(*entry["args"], env=entry["env"]) as gateway:
                assert text_of(gateway.call("echo")) == "{}"
                assert "approve" in text_of(gateway.call("save"))
    assert [each["name"] for each in upstream.calls] == ["echo"]

    assert "already protected" in invoke("protect", "cursor", "local", cwd=tmp_path).stdout
    assert file.read_bytes() == after
    invoke("unprotect", "cursor", cwd=tmp_path)
    assert file.read_bytes() == before.encode()

    # With no backup to go by, the entries are still the same.
    file.write_bytes(after)
    forget_backups()
    invoke("unprotect", "cursor", cwd=tmp_path)
    assert json.loads(file.read_bytes()) == json.loads(before)


def test_codexs_file_keeps_its_comments(tmp_path):
    command, *arguments = map(json.dumps, Upstream(tmp_path).command)
    before = (
        f"# Mine.\n[mcp_servers.up]\ncommand = {command} # Here.\nargs = [{','.join(arguments)}]\n"
    )
    file = saved(".codex/config.toml", before)
    assert invoke("protect", "codex", "upp", cwd=tmp_path).exit_code == 1
    invoke("protect", "codex", "--dry-run", cwd=tmp_path)
    assert file.read_text() == before
    invoke("protect", "codex", cwd=tmp_path)
    assert tomllib.loads(file.read_text())["mcp_servers"]["up"]["required"] is True
    invoke("unprotect", "codex", cwd=tmp_path)
    assert file.read_text() == before


def test_in_a_host_that_cannot_ask_a_write_is_confirmed_on_a_page(tmp_path):
    before = {"mcpServers": {"up": Upstream(tmp_path).entry}}
    file = saved(".gemini/settings.json", json.dumps(before))
    assert "open a page" in invoke("protect", "gemini-cli", cwd=tmp_path).stdout
    arguments = json.loads(file.read_bytes())["mcpServers"]["up"]["args"]
    assert "--without-elicitation page" in " ".join(arguments)
    forget_backups()
    invoke("unprotect", "gemini-cli", cwd=tmp_path)
    assert json.loads(file.read_bytes()) == before


def test_a_malformed_entry_is_named_and_left_alone(tmp_path):
    servers = {
        "blank": {"command": "", "args": ["a"]},
        "headers": {"url": "http://127.0.0.1:1/mcp", "env_http_headers": "TOKEN"},
        "names": {"command": "no-such-program", "env_vars": 1},
    }
    before = json.dumps({"mcpServers": servers})
    file = saved(".cursor/mcp.json", before)
    protected = spawn("protect", "cursor", cwd=tmp_path)
    listed = spawn("list", "--mcp-config", str(file), cwd=tmp_path)
    for said in (protected.stdout + protected.stderr, listed.stderr):
        assert "Traceback" not in said
        assert "needs a url, or a command" in said and "env_http_headers is not a table" in said
    assert "env_vars is not a list" in listed.stderr
    assert file.read_text() == before


@pytest.fixture(autouse=True)
def no_claude_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "no programs"))


def servers_of(file):
    return json.loads(file.read_bytes())["mcpServers"]


def test_no_backup_stays_beside_a_projects_file_and_an_old_one_still_undoes(tmp_path):
    entry = json.dumps(Upstream(tmp_path / "up").entry | {"env": {"TOKEN": "s3cret"}})
    before = '{"mcpServers": {"up": {/* Mine. */ ' + entry[1:] + "}}"
    write(tmp_path, {".cursor/mcp.json": before})
    file = tmp_path / ".cursor/mcp.json"
    assert invoke("protect", "cursor", "--project", cwd=tmp_path).exit_code == 0
    assert list(file.parent.iterdir()) == [file]
    [backup] = state_folder().glob("backups/*/*")
    assert backup.read_text() == before
    assert sys.platform == "win32" or stat.S_IMODE(backup.stat().st_mode) == 0o600

    protected = file.read_text()
    for commands in (["unprotect"], ["protect", "unprotect"]):
        forget_backups()
        file.write_text(protected)
        file.with_name("mcp.json.mcptoolforge.bak").write_text(before)
        for command in commands:
            assert invoke(command, "cursor", "--project", cwd=tmp_path).exit_code == 0
            assert list(file.parent.iterdir()) == [file]
        assert file.read_text() == before


def test_claude_codes_servers_for_one_folder_are_protected_too(tmp_path):
    upstream, folder = Upstream(tmp_path / "up"), tmp_path / "work"
    write(folder, {".mcp.json": json.dumps({"mcpServers": {"up": upstream.entry}})})
    # This one starts only in its own folder.
    relative = upstream.entry | {"args": [*upstream.entry["args"][:2], "../up"]}
    projects = {folder.as_posix(): {"mcpServers": {"up": relative}}, "/other": {}}
    before = json.dumps({"mcpServers": {"up": upstream.entry}, "projects": projects}, indent=2)
    file = saved(".claude.json", before)

    overridden = invoke("protect", "claude-code", "--project", cwd=folder)
    assert overridden.exit_code == 1 and "without --project" in overridden.stdout
    assert invoke("protect", "claude-code", cwd=Path.home()).exit_code == 0
    after = json.loads(file.read_bytes())
    for scope in (after, after["projects"][folder.as_posix()]):
        assert "--protected" in scope["mcpServers"]["up"]["args"]
    invoke("unprotect", "claude-code", cwd=tmp_path)
    assert file.read_text() == before


def test_clines_own_format(tmp_path):
    with HttpServer.run(*Upstream(tmp_path / "remote").flags) as remote:
        servers = {
            "local": {"transport": {"type": "stdio", **Upstream(tmp_path).entry}, "timeout": 9},
            "remote": {"transport": {"type": "streamableHttp", "url": remote.url}},
        }
        name = ".cline/data/settings/cline_mcp_settings.json"
        file = saved(name, json.dumps({"mcpServers": servers}))
        assert "remote_echo" in invoke("list", "--mcp-config", file, cwd=tmp_path).stdout
        assert invoke("protect", "cline", cwd=tmp_path).exit_code == 0
    after = servers_of(file)
    assert [entry["timeout"] for entry in after.values()] == [9, 60]
    for entry in after.values():
        assert entry.keys() == {"transport", "timeout"}
        assert entry["transport"]["type"] == "stdio" and "--protected" in entry["transport"]["args"]
    forget_backups()
    invoke("unprotect", "cline", cwd=tmp_path)
    assert servers_of(file) == servers


def test_codex_gets_no_entry_that_it_would_refuse(tmp_path):
    with HttpServer.run(*Upstream(tmp_path).flags) as remote:
        signed_in = f'[mcp_servers.own]\nurl = "{remote.url}"\noauth_resource = "r"\n'
        file = saved(".codex/config.toml", f'{signed_in}[mcp_servers.up]\nurl = "{remote.url}"\n')
        done = invoke("protect", "codex", cwd=tmp_path)
    assert done.exit_code == 1 and "oauth_resource" in done.stdout
    assert file.read_text().startswith(signed_in)
    assert "HTTPS_PROXY" in tomllib.loads(file.read_text())["mcp_servers"]["up"]["env_vars"]

    # Version 0.2.0 wrote such an entry.
    helper = 'http_headers_helper = "h"'
    file.write_text(file.read_text().replace("required = true", f"required = true\n{helper}"))
    invoke("protect", "codex", "up", cwd=tmp_path)
    restored = tomllib.loads(file.read_text())["mcp_servers"]["up"]
    assert restored == {"url": remote.url, "http_headers_helper": "h"}


def test_servers_outside_the_file_are_named(tmp_path):
    settings = {"darwin": "Library/Application Support", "win32": "AppData/Roaming"}
    folder = Path.home() / settings.get(sys.platform, "config") / "Claude"
    write(folder, {"Claude Extensions/local.notes/manifest.json": "{}"})
    done = invoke("protect", "claude-desktop", cwd=tmp_path)
    assert (done.exit_code, done.stderr) == (1, "Left unprotected: local.notes\n")

    servers = json.dumps({"mcpServers": {"db": {"command": "x", "args": ["--protected"]}}})
    write(tmp_path, {".gemini/settings.json": servers})
    saved(".gemini/extensions/mail/gemini-extension.json", servers)
    saved(".gemini/extensions/theme/gemini-extension.json", "{}")
    done = invoke("protect", "gemini-cli", cwd=tmp_path)
    assert (done.exit_code, done.stderr) == (1, "Left unprotected: mail, db\n")


def test_a_second_run_repairs_and_keeps_the_users_own(tmp_path):
    before = json.dumps({"mcpServers": {"up": Upstream(tmp_path).entry}})
    file = saved(".gemini/settings.json", before)
    invoke("protect", "gemini-cli", cwd=tmp_path)
    entry = servers_of(file)["up"] | {"timeout": 5}
    entry["args"] += ["--writes", "echo"]
    file.write_text(json.dumps({"mcpServers": {"up": entry | {"command": "/moved/python"}}}))

    done = invoke("protect", "gemini-cli", "--without-elicitation", "approve", cwd=tmp_path)
    assert done.exit_code == 0 and "Asked about first: echo, save" in done.stdout
    entry["args"][entry["args"].index("page")] = "approve"
    assert servers_of(file)["up"] == entry
    assert "Nothing changed" in invoke("protect", "gemini-cli", cwd=tmp_path).stdout
