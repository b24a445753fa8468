import json
import secrets
from pathlib import Path

import pytest
from support.http_server import HttpServer, Response
from support.stdio import wait_until

SERVED = Path(__file__).with_name("served.py")


class Served(HttpServer):
    def states(self):
        return Response("GET", f"{self.root}/states").json()

    def wait_for(self, key, state):
        wait_until(lambda: self.states().get(key) == state)

    def release(self, key):
        assert Response("POST", f"{self.root}/release/{key}").status == 200


@pytest.fixture(scope="session")
def serve():
    def start(*flags, transport="http", **options):
        env = {"SERVED_OPTIONS": json.dumps(options)}
        return Served.run("--file", SERVED, *flags, transport=transport, env=env)

    return start


def shared(**options):
    """For one file only. Which files share a process differs from run to run."""

    @pytest.fixture(scope="module")
    def fixture(serve):
        with serve(**options) as server:
            yield server
            assert "Traceback" not in server.stderr

    return fixture


server = shared()
sse = shared(transport="sse")
guarded = shared(
    auth=True,
    implied_scopes={"admin": ["staff", "erase"], "staff": ["notes"]},
    authorization_servers=["https://login.example.com"],
    allowed_origins=["https://app.example.com", "https://*.preview.example.com"],
    allowed_hosts=["mcp.example.com"],
)


@pytest.fixture
def key():
    """A name for one held call."""
    return secrets.token_hex(4)
