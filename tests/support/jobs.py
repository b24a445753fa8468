"""The client's side of `support.workshop`."""

from pathlib import Path

from support.postgres import keys_for
from support.stdio import wait_until

FILE = Path(__file__).with_name("workshop.py")
ASKS = {"elicitation": {}}
TASKS = {**ASKS, "extensions": {"io.modelcontextprotocol/tasks": {}}}
YES = {"action": "accept"}


class Workshop:
    def __init__(self, folder, store=None):
        self.folder = folder
        self.env = {"WORKSHOP": folder, "MCPTOOLFORGE_STORE": store or folder / "store.db"}
        self.env |= keys_for(store)

    def lines(self, name):
        file = self.folder / name
        return file.read_text().split() if file.exists() else []

    def wait_for(self, name, count=1):
        wait_until(lambda: len(self.lines(name)) >= count, 60)
        return self.lines(name)

    def release(self, name, suffix="go"):
        (self.folder / f"{name}.{suffix}").touch()


def confirmed(client, tool, answer=YES, /, **arguments):
    """The parameters of a call's second round, with the answer to its confirmation."""
    params = {"name": tool, "arguments": arguments}
    first = client.result("tools/call", params)
    return params | {"requestState": first["requestState"], "inputResponses": {"confirm": answer}}


def poll(client, task, until=lambda task: task["status"] != "working"):
    def check():
        found = client.result("tasks/get", {"taskId": task["taskId"]})
        return until(found) and found

    return wait_until(check, 60)


def text_of(result):
    return result["content"][0]["text"]
