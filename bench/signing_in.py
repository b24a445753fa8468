"""A stand-in for GitHub on loopback, and the steps of a client and a browser that sign in there."""

import base64
import contextlib
import hashlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qsl, urlencode, urlsplit

_VERIFIER = "v" * 43


class _Provider(http.server.BaseHTTPRequestHandler):
    """As little of GitHub as a sign-in needs. A person's number is their code and their token."""

    def do_GET(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
        answer = []
        if self.path == "/login/oauth/access_token":
            answer = {"access_token": form["code"]}
        elif self.path == "/api/v3/user":
            person = int(self.headers["authorization"].split()[1])
            answer = {"id": person, "login": f"person-{person}"}
        body = json.dumps(answer).encode()
        with contextlib.suppress(ConnectionError):  # The server that asked was killed.
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def provider():
    """Gives its URL."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _query_of(response):
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


def _come_back(browser, sent_away, person):
    params = {"state": _query_of(sent_away)["state"], "code": person}
    return browser.get("/oauth/callback", params=params)


def log_in(browser, person):
    """What an MCP client then holds: its `client_id`, `access_token` and `refresh_token`."""
    metadata = {"redirect_uris": ["app:/back"], "token_endpoint_auth_method": "none"}
    metadata["grant_types"] = ["authorization_code", "refresh_token"]
    client = {"client_id": browser.post("/oauth/register", json=metadata).json()["client_id"]}
    challenge = base64.urlsafe_b64encode(hashlib.sha256(_VERIFIER.encode()).digest()).decode()
    asked = {"response_type": "code", "code_challenge_method": "S256", **client}
    page = browser.get(
        f"/oauth/authorize?{urlencode(asked)}&code_challenge={challenge.rstrip('=')}"
    )
    form = {"request": re.search(r'name="request" value="(.*?)"', page.text)[1]}
    allowed = browser.post("/oauth/consent", data=form | {"decision": "allow"})
    code = _query_of(_come_back(browser, allowed, person))["code"]
    form = {"grant_type": "authorization_code", "code": code, "code_verifier": _VERIFIER, **client}
    return client | browser.post("/oauth/token", data=form).json()


def connect_account(browser, person, link):
    """Follow the link for an account at the desk, whose code is the person's number."""
    open_inbox(browser, person)
    sent_away = browser.post(link, headers={"Origin": str(browser.base_url).rstrip("/")})
    asked = _query_of(sent_away)
    page = browser.get(asked["redirect_uri"], params={"state": asked["state"], "code": person})
    assert "is connected" in page.text, page.text


def open_inbox(browser, person):
    """The Cookie header of a person who has signed in to the inbox."""
    browser.cookies.clear()
    _come_back(browser, browser.get("/approvals", headers={"Accept": "text/html"}), person)
    return "; ".join(f"{name}={value}" for name, value in browser.cookies.items())
