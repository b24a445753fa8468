"""`protect` and `unprotect`, on a host's file as a person keeps it."""

import json
import tomllib
from pathlib import Path

from gateway.harness import Upstream, text_of
from support.http_server import HttpServer
from support.project_cli import spawn
from support.stdio import StdioServer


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
        said = spawn("protect", "cursor", cwd=tmp_path).stdout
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

    assert "already protected" in spawn("protect", "cursor", "local", cwd=tmp_path).stdout
    assert file.read_bytes() == after
    spawn("unprotect", "cursor", cwd=tmp_path)
    assert file.read_bytes() == before.encode()

    # With no backup to go by, the entries are still the same.
    file.write_bytes(after)
    file.with_name("mcp.json.mcptoolforge.bak").unlink()
    spawn("unprotect", "cursor", cwd=tmp_path)
    assert json.loads(file.read_bytes()) == json.loads(before)


def test_codexs_file_keeps_its_comments(tmp_path):
    command, *arguments = map(json.dumps, Upstream(tmp_path).command)
    before = (
        f"# Mine.\n[mcp_servers.up]\ncommand = {command} # Here.\nargs = [{','.join(arguments)}]\n"
    )
    file = saved(".codex/config.toml", before)
    assert spawn("protect", "codex", "upp", cwd=tmp_path).returncode == 1
    spawn("protect", "codex", "--dry-run", cwd=tmp_path)
    assert file.read_text() == before
    spawn("protect", "codex", cwd=tmp_path)
    assert tomllib.loads(file.read_text())["mcp_servers"]["up"]["required"] is True
    spawn("unprotect", "codex", cwd=tmp_path)
    assert file.read_text() == before


def test_in_a_host_that_cannot_ask_a_write_is_confirmed_on_a_page(tmp_path):
    before = {"mcpServers": {"up": Upstream(tmp_path).entry}}
    file = saved(".gemini/settings.json", json.dumps(before))
    assert "open a page" in spawn("protect", "gemini-cli", cwd=tmp_path).stdout
    arguments = json.loads(file.read_bytes())["mcpServers"]["up"]["args"]
    assert "--without-elicitation page" in " ".join(arguments)
    file.with_name("settings.json.mcptoolforge.bak").unlink()
    spawn("unprotect", "gemini-cli", cwd=tmp_path)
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
