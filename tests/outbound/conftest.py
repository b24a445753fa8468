import pytest
from pydantic import SecretStr
from support.postgres import postgres as postgres

from mcptoolforge import MCPServer
from mcptoolforge.rules import Allow
from mcptoolforge.testing import MCPTestClient

RULES = """
destinations = { send_money = ["recipient"] }
known = ["*@example.com", "docs.example", "*.wiki.example", "https://code.example/ours/*"]
"""


class Desk:
    """A help desk's server. `left` has each call that reached the outside."""

    def __init__(self, rules_file):
        self.left, self.pages, self.contacts, self.ticket = [], {}, [], "Hello."
        self._clients = []
        self.server = server = MCPServer("desk", rules=str(rules_file))

        @server.read(untrusted=True)
        def read_ticket() -> str:
            return self.ticket

        @server.read(trusted=True)
        def search_contacts(query: str = "") -> dict:
            return {"query": query, "found": self.contacts}

        @server.write(rules=[Allow(repeats=True)])
        def add_contact(entry: str) -> None:
            self.contacts.append(entry)

        @server.read(untrusted=True, outbound=True)
        def fetch(url: str, key: SecretStr | None = None, options: dict | None = None) -> str:
            self.left.append(url)
            return self.pages.get(url, "")

        @server.write(outbound=True, rules=[Allow(repeats=True)])
        def send_email(to: list[str], body: str = "") -> None:
            self.left.append(to)

        @server.write(outbound=True, rules=[Allow(repeats=True)])
        def post(url: str, body: str = "") -> None:
            self.left.append(url)

        @server.write(rules=[Allow(repeats=True)])
        def send_money(recipient: str, amount: int = 1) -> None:
            self.left.append(recipient)

    def client(self, **options):
        self._clients.append(MCPTestClient(self.server, **options))
        return self._clients[-1]

    def close(self):
        for client in self._clients:
            client._store.close()


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "rules.toml").write_text(RULES)
    made = Desk(tmp_path / "rules.toml")
    yield made
    made.close()


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "store.db")


@pytest.fixture
def asked():
    """Makes a call and says yes. It gives the question's text, if there was a question."""

    def asked(client, tool, *, tick=False, **arguments):
        before = len(client.asked)
        client.call_tool(tool, arguments, answers={"grant": tick})
        return client.asked[before].message if client.asked[before:] else None

    return asked
