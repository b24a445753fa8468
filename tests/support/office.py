"""The client's side of `writes/office.py`."""

import asyncio
import json
import re
from contextlib import closing
from pathlib import Path

from support.postgres import keys_for
from support.project_cli import invoke
from support.stdio import StdioServer, wait_until

from mcptoolforge._approvals.requests import Requests
from mcptoolforge._cli.stores import opened

FILE = Path(__file__).parents[1] / "writes" / "office.py"
ASKS = {"elicitation": {}}


class Office:
    def __init__(self, folder, store=None):
        self.folder = folder
        self.store = str(store or folder / "store.db")
        self.env = {"OFFICE": str(folder), "MCPTOOLFORGE_STORE": self.store}
        self.env |= keys_for(store)

    def start(self, *flags, env=None, **options):
        return StdioServer(FILE, *flags, env=self.env | (env or {}), **options)

    @property
    def done(self):
        file = self.folder / "done"
        return file.read_text().splitlines() if file.exists() else []

    def wait_for(self, what):
        wait_until(lambda: what in self.done)

    def go_on(self):
        (self.folder / "go on").touch()

    def command(self, *words):
        return invoke(*words, cwd=self.folder, env=self.env)

    def audit(self):
        listed = self.command("audit", "--json", "--file", str(FILE))
        assert listed.exit_code == 0, listed.stderr
        return [(each["decision"], each["outcome"]) for each in json.loads(listed.stdout)]

    def approve(self, result, approved=True):
        """As `mcptoolforge approve` does, once it has its answer."""
        [code] = re.findall(r" approve (\w+) ", result["content"][0]["text"])
        with closing(opened(self.store)) as store:
            assert asyncio.run(Requests(store).answer_code(code, approved))


def question_of(result):
    return result["inputRequests"]["confirm"]["params"]["message"]
