"""`login`, against an authorization server and an MCP server of this test's own."""

import json
import stat
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from gateway.harness import tool
from support.project_cli import invoke, spawn

# It posts the ticket's form, as a browser does, and follows the redirects.
BROWSER = """
import sys, urllib.request as u
open(sys.argv[0] + ".address", "w").write(sys.argv[1])
u.build_opener(u.ProxyHandler({})).open(sys.argv[1], b"")
"""


class Service(BaseHTTPRequestHandler):
    def reply(self, status, body=None, **headers):
        data = json.dumps(body).encode() if body else b""
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        root, url = self.server.root, urlsplit(self.path)
        if "oauth-protected-resource" in url.path:
            self.reply(200, {"resource": f"{root}/mcp", "authorization_servers": [root]})
        elif "oauth-authorization-server" in url.path:
            paths = {
                f"{n}_endpoint": f"{root}/{n}" for n in ("authorization", "token", "registration")
            }
            ways = {
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }
            self.reply(200, {"issuer": root, **paths, **ways})
        elif url.path == "/authorization":
            query = dict(parse_qsl(url.query))
            back = urlencode({"code": "c", "state": query["state"]})
            self.reply(302, Location=f"{query['redirect_uri']}?{back}")
        else:
            self.reply(405)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            self.reply(201, json.loads(body) | {"client_id": "ours"})
        elif self.path == "/token":
            self.server.grants.append(dict(parse_qsl(body))["grant_type"])
            self.server.token = f"token-{len(self.server.grants)}"
            tokens = {"access_token": self.server.token, "refresh_token": "r"}
            self.reply(200, tokens | {"token_type": "Bearer", "expires_in": 3600})
        elif self.headers["Authorization"] != f"Bearer {self.server.token}":
            self.reply(401, **{"WWW-Authenticate": "Bearer"})
        else:
            message = json.loads(body)
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
            result["tools"] = [tool("private_notes")]
            answer = {"result": result}
            if message["method"] == "initialize":  # It is tried too, when a sign-in takes long.
                answer = {"error": {"code": -32601, "message": "Method not found"}}
            self.reply(200, {"jsonrpc": "2.0", "id": message["id"], **answer})


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.root, server.token, server.grants = (
            f"http://127.0.0.1:{server.server_port}",
            None,
            [],
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.skipif(sys.platform == "win32", reason="its browser is a POSIX command line")
def test_the_gateway_uses_and_refreshes_what_login_got(tmp_path, service):
    url = f"{service.root}/mcp"
    assert "mcptoolforge login" in spawn("list", "--mcp", url, cwd=tmp_path).stderr
    (tmp_path / "browser").write_text(f"#!{sys.executable}\n{BROWSER}")
    (tmp_path / "browser").chmod(0o755)
    browser = {"BROWSER": f"{tmp_path / 'browser'} %s &"}
    done = spawn("login", url, cwd=tmp_path, env=browser)
    assert "Signed in" in done.stdout, done.stderr
    assert f"go to {service.root}/" in done.stderr
    assert "/open/" in (tmp_path / "browser.address").read_text()
    [folder] = Path.home().glob("**/logins/*")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    service.token = "another"
    assert "private_notes" in invoke("list", "--mcp", url, cwd=tmp_path).stdout
    assert service.grants == ["authorization_code", "refresh_token"]
    invoke("login", url, "--forget", cwd=tmp_path)
    assert not folder.exists()
