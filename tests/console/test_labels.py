"""The console shows a tool's labels, the caller's exposure, and where a call went."""

from console.harness import Person, running_dev
from playwright.sync_api import expect

SERVER = """
from mcptoolforge import MCPServer

server = MCPServer("web")


@server.read(untrusted=True, outbound=True)
def fetch(url: str) -> str:
    return "A page."
"""


def test_a_fetch_exposes_its_caller_and_is_in_the_trail(page, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    with running_dev(tmp_path, "--store", "store.db") as dev:
        person = Person(page, dev)
        person.open("fetch")
        expect(page.locator(".heading .badge")).to_have_text(["read", "untrusted", "outbound"])
        expect(page.locator(".exposure")).to_be_hidden()
        person.run("fetch", url="https://docs.example/")
        exposure = "has read the result of fetch (docs.example), and is exposed until"
        expect(page.locator(".exposure")).to_contain_text(exposure)
        person.open("Audit trail")
        expect(page.locator(".exposure")).to_contain_text(exposure)
        expect(page.locator("table.audit")).to_contain_text("To docs.example (new, but the caller")
