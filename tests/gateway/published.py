"""Published servers behind the gateway. `make test-gateway` installs and runs them."""

import contextlib
import json
import socket
import subprocess

import pytest
from gateway.harness import REVISIONS, call_with_roots, text_of
from support.ports import free_port
from support.project_cli import REPOSITORY, missing
from support.stdio import StdioServer, wait_until

from mcptoolforge import errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient

INSTALLED = REPOSITORY / ".tools/upstreams"
NODE = str(REPOSITORY / ".tools/node_modules/.bin/node")
FILESYSTEM, EVERYTHING = (
    [NODE, str(INSTALLED / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js")]
    for name in ("filesystem", "everything")
)
each_revision = pytest.mark.parametrize("revision", REVISIONS)


@pytest.fixture(autouse=True)
def installed():
    if not (INSTALLED / "git").exists():
        missing("the published servers are not installed: use `make test-gateway`")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        missing("they run only where loopback is the only network: use `make test-gateway`")


def gateway(*command):
    """As an entry of a file, so that it gets none of this environment's secrets."""
    return from_mcp({"mcpServers": {"it": {"command": command[0], "args": list(command[1:])}}})


@each_revision
def test_the_filesystem_server(tmp_path, revision):
    file = tmp_path / "note.txt"
    write = {"path": str(file), "content": "hello"}
    with MCPTestClient(gateway(*FILESYSTEM, str(tmp_path)), revision=revision) as client:
        with pytest.raises(errors.ConfirmationDeclinedError):
            client.call_tool("write_file", write, answers="decline")
        assert not file.exists()
        client.call_tool("write_file", write, answers="accept")
        assert text_of(client.call_tool("read_text_file", {"path": str(file)})) == "hello"
        assert len(client.asked) == 2


def test_the_filesystem_server_shows_what_a_write_would_lose(tmp_path):
    with MCPTestClient(gateway(*FILESYSTEM, str(tmp_path)), answers="accept") as client:
        for name in ("README.md", ".env"):
            for content in ("former words\n", ""):
                client.call_tool("write_file", {"path": str(tmp_path / name), "content": content})
        new, emptied, _, of_keys = (each.message for each in client.asked)
    assert "There is no such file yet." in new
    assert "It EMPTIES the file" in emptied
    assert "\n-former words\n" in emptied
    assert "is not shown" in of_keys
    assert "former" not in of_keys


def on_stdio(tmp_path, command, **options):
    entry = {"command": command[0], "args": list(command[1:])}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"it": entry}}))
    return StdioServer(
        "-m", "mcptoolforge", "run", "--mcp-config", tmp_path / "mcp.json", **options
    )


@each_revision
def test_the_filesystem_server_keeps_to_the_roots_of_the_host(tmp_path, revision):
    project = tmp_path / "project"
    (project / "src").mkdir(parents=True)
    (project / "notes").write_text("KEY=1")
    secret = {"path": str(project / "notes")}
    options = {"revision": revision, "capabilities": {"roots": {"listChanged": True}}}
    for _ in ("the first start", "one that remembers the host"):
        with on_stdio(tmp_path, [*FILESYSTEM, str(project)], **options) as host:
            for root, is_refused in [("src", True), ("", False), ("src", True)]:
                if revision != REVISIONS[0]:
                    host.notify("notifications/roots/list_changed")
                read = call_with_roots(host, (project / root).as_uri(), "read_text_file", **secret)
                assert ("Access denied" if is_refused else "KEY=1") in text_of(read)


def test_the_git_server(tmp_path):
    git = ["git", "-C", str(tmp_path), "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    where = {"repo_path": str(tmp_path)}
    server = gateway(str(INSTALLED / "git/bin/mcp-server-git"))
    with MCPTestClient(server, answers="accept") as client:
        assert "First" in text_of(client.call_tool("git_log", where))
        assert client.asked == []
        client.call_tool("git_create_branch", where | {"branch_name": "next"})
        assert [each["outcome"] for each in client.audit()] == ["ok"]
        (tmp_path / "a.txt").write_text("staged words\n")
        subprocess.run([*git, "add", "a.txt"], check=True)
        with pytest.raises(errors.ConfirmationDeclinedError):
            client.call_tool("git_commit", where | {"message": "Add"}, answers="decline")
        assert "\n+staged words\n" in client.asked[-1].message
    assert b"next" in subprocess.check_output([*git, "branch"])


@contextlib.contextmanager
def everything(transport):
    if transport == "stdio":
        yield gateway(*EVERYTHING)
        return
    port = free_port()

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*EVERYTHING, transport], env={"PORT": str(port)}) as process:
        try:
            wait_until(listens)
            yield from_mcp(f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}")
        finally:
            process.kill()


def answer(question):
    if question.method == "sampling/createMessage":
        return "A sampled word."
    if question.method == "roots/list":
        return "file:///work"
    return {"name": "Ada"} if "name" in question.schema["properties"] else "accept"


@each_revision
@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_the_everything_server(transport, revision):
    with (
        everything(transport) as server,
        MCPTestClient(server, revision=revision, answers=answer) as client,
    ):
        wait_until(lambda: "trigger-sampling-request" in str(client.list_tools()))
        assert text_of(client.call_tool("echo", {"message": "hi"})) == "Echo: hi"
        weather = client.call_tool("get-structured-content", {"location": "Chicago"})
        assert "temperature" in weather.structured_content
        client.call_tool("trigger-long-running-operation", {"duration": 0.2, "steps": 2})
        assert client.progress[0]["total"] == 2
        sampled = client.call_tool("trigger-sampling-request", {"prompt": "Say."})
        assert "A sampled word." in text_of(sampled)
        assert "Ada" in str(client.call_tool("trigger-elicitation-request").content)
        assert client.get_prompt("simple-prompt").messages
        assert client.complete("completable-prompt", "department", "E") == ["Engineering"]
        assert client.read_resource(client.list_resources()[0].uri).content
        assert "Resource 7" in client.read_resource("demo://resource/dynamic/text/7").content


def test_a_task_of_the_older_kind_is_followed():
    with MCPTestClient(gateway(*EVERYTHING), answers=answer) as client:
        wait_until(lambda: "simulate-research-query" in str(client.list_tools()))
        assert "tides" in text_of(client.call_tool("simulate-research-query", {"topic": "tides"}))
