"""What the tests of the inbox, the local page and the card have in common."""

import re
from pathlib import Path

from playwright.sync_api import expect
from support.http_server import HttpServer, Response

DEPOT = Path(__file__).with_name("depot.py")
AXE = Path(__file__).parents[2] / ".tools/axe/node_modules/axe-core/axe.min.js"


class Depot(HttpServer):
    def __init__(self, folder):
        self.folder = folder
        flags = "--transport", "http", "--port", 0, "--file", DEPOT, "--store", "store.db"
        super().__init__("-m", "mcptoolforge", "run", *flags, env={"HAS_INBOX": 1}, cwd=folder)

    def call(self, tool, item, caller="ann", **more):
        result = self.client(token=f"agent-{caller}").call(tool, item=item, **more)
        return result["content"][0]["text"]

    def ask(self, tool, item, **more):
        """The id of the request."""
        return re.search(r"request(?: is |=)([\w-]+)", self.call(tool, item, **more))[1]

    def api(self, token, path, body=None):
        url, headers = f"{self.root}/approvals/api/{path}", {"Authorization": f"Bearer {token}"}
        response = Response("POST" if body else "GET", url, body, headers)
        assert response.status == 200, response.text
        return response.json()

    def decide(self, token, request, decision, version=1):
        return self.api(token, f"requests/{request}", {"decision": decision, "version": version})

    def open(self, page, token, place=""):
        page.goto(f"{self.root}/approvals{place}")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def serious_faults(page):
    """What axe-core finds in a page or a frame. `make test-inbox` installs it."""
    page.evaluate(f"() => {{ {AXE.read_text('utf-8')} }}")
    # A button that has just come is still fading in.
    page.evaluate("Promise.allSettled(document.getAnimations().map((each) => each.finished))")
    found = page.evaluate("axe.run({preload: false})")["violations"]
    return [
        (each["id"], [node["html"] + node["failureSummary"] for node in each["nodes"]])
        for each in found
        if each["impact"] in ("serious", "critical")
    ]


def done(folder, item):
    """The writes that the depot in this folder has made of one item."""
    ledger = folder / "ledger"
    lines = ledger.read_text("utf-8").splitlines() if ledger.exists() else []
    return [line for line in lines if line.endswith(f" {item}")]


def slip(page, text):
    """The request, unknown write or grant that has this text."""
    return page.locator(".slip").filter(has_text=text)


def button(within, name):
    """It is found only while it can be pressed, since a button that has just come is deaf."""
    return within.get_by_role("button", name=name, exact=True, disabled=False)
