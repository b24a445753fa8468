"""A real `mcptoolforge dev` process, and a person at its page."""

import contextlib
import dataclasses
import http.client
import json
import subprocess
import sys
import time
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

STATELESS, HANDSHAKE = "2026-07-28", "2025-11-25"
PATIENCE = 60
UNTIL_THE_PAGE_HAS_READ = """async (number) => {
    const { state } = await import("/static/state.js");
    while (!(state.server.number >= number)) await new Promise((done) => setTimeout(done, 10));
}"""


@dataclasses.dataclass(frozen=True)
class Number:
    """Equal only to a number with the same digits."""

    digits: str


def exact_json(text):
    return json.loads(text, parse_int=Number, parse_float=Number)


class Dev:
    def __init__(self, process, folder):
        self.process = process
        self.folder = folder
        self._newest = 0
        self.url = process.stdout.readline().split()[-1]
        self.port = urlsplit(self.url).port
        [self.token] = parse_qs(urlsplit(self.url).query)["token"]

    def request(self, path, body=None, **headers):
        """The status, headers and text of the answer. A header given as None is left out."""
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request(
                "GET" if body is None else "POST",
                path,
                None if body is None else json.dumps(body),
                {name.replace("_", "-"): value for name, value in headers.items() if value},
            )
            response = connection.getresponse()
            return response.status, response.headers, response.read().decode()

    def entries(self, after=0):
        return json.loads(self.request(f"/api/feed?after={after}")[2])

    def newest(self):
        """The number of the feed's last entry."""
        # Asking after a number that is not the last one gives no wait, and little to read.
        self._newest = self.entries(max(self._newest - 1, 0))[-1]["number"]
        return self._newest

    def sent(self, after, method="tools/call"):
        """The requests on the wire, with every number as it was written."""
        wire = [each for each in self.entries(after) if each["kind"] == "wire" and each["sent"]]
        messages = [exact_json(each["text"]) for each in wire]
        return [each for each in messages if each.get("method") == method]

    def wait_for(self, kind, after=0, **fields):
        """The first entry of the feed that has this kind and these fields."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for entry in self.entries(after):
                if entry["kind"] == kind and fields.items() <= entry.items():
                    return entry
                after = entry["number"]
        raise AssertionError(f"No {kind} with {fields}")

    def start_call(self, name, /, **arguments):
        """The number of the last entry before the call."""
        before = self.newest()
        body = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
        assert self.request("/api/call", body)[0] == 200
        return before

    def call(self, name, /, **arguments):
        end = self.wait_for("end", self.start_call(name, **arguments))
        return end["result"]["content"][0]["text"]


@contextlib.contextmanager
def running_dev(folder, *flags, launcher=("-m", "mcptoolforge")):
    command = [sys.executable, *launcher, "dev", *flags]
    with (
        (folder / "stderr.txt").open("w") as stderr,
        subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=stderr, text=True
        ) as process,
    ):
        try:
            yield Dev(process, folder)
        finally:
            process.terminate()


class Person:
    def __init__(self, page, dev):
        self.page = page
        self.status = page.locator("#status")
        self.dialog = page.get_by_role("dialog")
        self.panel = page.get_by_role("tabpanel")
        self.raw = page.get_by_label("Raw JSON")
        self.outcome = page.locator(".summary .badge")
        self._dev = dev
        page.goto(dev.url)

    def pose(self, revision, asks=True, apps=True):
        controls = [self.page.get_by_label(name) for name in ("Pose as", "Can ask", "Shows apps")]
        expect(self.status).to_contain_text("Ready")
        if controls[0].input_value() != revision:
            controls[0].select_option(revision)
            self.wait_until_ready(revision=revision)
        if controls[1].is_checked() != asks:
            controls[1].click()
            self.wait_until_ready(asks=asks)
        if controls[2].is_checked() != apps:
            controls[2].click()
            self.wait_until_ready(apps=apps)

    def wait_until_ready(self, after=0, **pose):
        """The page hears of a restart later than a test does, and may then draw its form again."""
        ready = self._dev.wait_for("server", after, status="ready", **pose)
        self.page.evaluate(UNTIL_THE_PAGE_HAS_READ, ready["number"])

    def link(self, name):
        return self.page.locator("nav a").filter(has=self.page.get_by_text(name, exact=True))

    def open(self, name):
        self.link(name).click()
        expect(self.page.get_by_role("heading", name=name, exact=True)).to_be_visible()

    def field(self, name):
        return self.page.get_by_label(name, exact=True)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def run(self, name, verb="Run", /, **typed):
        self.open(name)
        for label, text in typed.items():
            self.field(label).fill(text)
        self.press(verb)

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        return self.panel

    def sees(self, text):
        expect(self.panel).to_contain_text(text)

    def sends(self, verb="Run"):
        """Press the button, and give the arguments that the server got."""
        before = self._dev.newest()
        self.press(verb)
        self._dev.wait_for("end", before)
        return self._dev.sent(before)[0]["params"]["arguments"]
