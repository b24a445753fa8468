"""`--mcp-config` serves what the file's own host would."""

import contextlib
import json
import ssl
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from gateway.harness import Upstream
from support.project_cli import invoke, spawn, write

# It keeps its arguments and variables, and then becomes the scripted upstream.
RECORDER = """
import json, os, runpy, sys
with open("seen.json", "w") as file:
    json.dump({"args": sys.argv[4:], "env": dict(os.environ)}, file)
sys.argv = sys.argv[1:4]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def tools_of(config, folder, encoding="utf-8"):
    (folder / "mcp.json").write_text(json.dumps(config), encoding)
    done = invoke("list", "--json", "--mcp-config", "mcp.json", cwd=folder)
    assert done.exit_code == 0, done.stderr
    return [tool["name"] for tool in json.loads(done.stdout)["tools"]]


@pytest.mark.parametrize(
    "switches",
    [
        {"enabled_tools": ["echo", "save"], "disabled_tools": ["save"]},
        {"includeTools": ["echo(text)", "save"], "excludeTools": ["save"]},
    ],
)
def test_a_tool_that_is_switched_off_is_not_listed_or_called(tmp_path, switches):
    upstream = Upstream(tmp_path)
    assert tools_of({"mcpServers": {"up": upstream.entry | switches}}, tmp_path) == ["echo"]
    done = invoke("call", "save", "--yes", "--mcp-config", "mcp.json", cwd=tmp_path)
    assert (done.exit_code, upstream.calls) == (1, [])


def test_servers_that_are_switched_off_or_replaced_outside_their_entry(tmp_path):
    def only(tool):
        return Upstream(tmp_path).entry | {"includeTools": [tool]}

    servers = {"a": only("echo"), "b": only("die")}
    assert tools_of({"mcpServers": servers, "mcp": {"excluded": ["b"]}}, tmp_path) == ["echo"]
    own = {"mcpServers": {"a": only("save")}, "disabledMcpServers": ["b"]}
    claude = {"mcpServers": servers, "projects": {tmp_path.as_posix(): own}}
    assert tools_of(claude, tmp_path) == ["save"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    assert "echo" in tools_of({"mcpServers": {"up": Upstream(tmp_path).entry}}, tmp_path, encoding)


def test_variables_and_the_companys_network_settings(tmp_path, monkeypatch):
    company = {"HTTPS_PROXY": "http://127.0.0.1:1", "NODE_EXTRA_CA_CERTS": "ca.pem"}
    for name, value in (company | {"TOKEN": "t0k", "AUTH": "the shell's"}).items():
        monkeypatch.setenv(name, value)
    write(tmp_path, {"mcp-remote.py": RECORDER})
    arguments = [
        "mcp-remote.py",
        *Upstream(tmp_path).command[1:],
        "Authorization:${AUTH}",
        "$TOKEN",
    ]
    env = {"AUTH": "Bearer $TOKEN", "PASSWORD": "pa$word$1"}
    entry = {"command": sys.executable, "args": arguments, "env": env}
    tools_of({"mcpServers": {"up": entry}}, tmp_path)
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen["args"] == ["Authorization:${AUTH}", "t0k"]
    assert seen["env"].items() >= (company | env | {"AUTH": "Bearer t0k"}).items()
    assert "TOKEN" not in seen["env"]


@contextlib.contextmanager
def https_server(folder):
    """A loopback server with a certificate of its own. Gives its URL and the paths that it got."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=company")
    day = timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "ca.pem").write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "key.pem").write_bytes(private)
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.send_error(403)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}/mcp", paths
        finally:
            server.shutdown()


def test_a_url_is_reached_with_the_certificate_that_its_host_trusted(tmp_path):
    with https_server(tmp_path) as (url, paths):
        spawn("list", "--mcp", url, cwd=tmp_path)
        assert paths == []
        spawn("list", "--mcp", url, cwd=tmp_path, env={"NODE_EXTRA_CA_CERTS": "ca.pem"})
        assert set(paths) == {"/mcp"}
