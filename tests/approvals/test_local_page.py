"""`without_elicitation="page"` and `mcptoolforge inbox`, with a script in the browser's place."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from support.browsers import redeemed
from support.stdio import StdioServer, wait_until

from mcptoolforge._web.peers import is_listed_by_lsof

BRANCH = Path(__file__).with_name("branch.py")
APPS = {"extensions": {"io.modelcontextprotocol/ui": {}}}

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the browser here is a shell script")


class Machine:
    def __init__(self, folder):
        self.opened, self.ledger = folder / "opened", folder / "ledger"
        self.opened.touch()
        self.ledger.touch()
        browser = folder / "browser"
        browser.write_text(f'#!/bin/sh\necho noise\necho "$1" >> "{self.opened}"\n')
        browser.chmod(0o755)
        self.env = {"BROWSER": browser, "LEDGER": self.ledger, "DISPLAY": "", "WAYLAND_DISPLAY": ""}
        self.env["MCPTOOLFORGE_STORE"] = folder / "store.db"

    def serve(self, way="page", **options):
        command = "-m", "mcptoolforge", "run", "--file", BRANCH, "--without-elicitation", way
        return StdioServer(*command, env=self.env, **options)

    def page(self, number=0):
        return Page(redeemed(self.ticket(number)))

    def ticket(self, number=0):
        wait_until(lambda: self.opened.read_text().count("\n") > number)
        return self.opened.read_text().splitlines()[number]


class Page:
    def __init__(self, link):
        self.url, _, self.key = link.partition("#key=")

    def waiting(self):
        """The ids of the requests that the key reaches, the oldest first."""
        return [each["id"] for each in self.api("requests?order=urgent").json()["requests"]]

    def api(self, path, body=None, **headers):
        headers = {"Authorization": f"Bearer {self.key}"} | headers
        method = "POST" if body else "GET"
        return httpx2.request(method, f"{self.url}/api/{path}", json=body, headers=headers)

    def decide(self, decision="approve", request=None, **headers):
        answer = {"decision": decision, "version": 1, "note": "A note."}
        return self.api(f"requests/{request or self.waiting()[0]}", answer, **headers)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-06-18"])
@pytest.mark.parametrize(("decision", "text"), [("approve", "Refunded 5"), ("decline", "A note.")])
def test_a_quick_answer_comes_back_in_the_same_call(machine, revision, decision, text):
    with machine.serve(revision=revision) as server:
        call = server.start_call("refund", order_id=1, amount=5)
        page = machine.page()
        assert page.decide(decision).status_code == 200
        reply = server.reply(call)
        assert text in reply["result"]["content"][0]["text"]
        assert page.key not in str(reply) + server.stderr
    assert machine.ledger.read_text() == ("local 1 5\n" if decision == "approve" else "")


def test_a_key_reaches_only_its_own_processs_requests_and_they_share_a_page(machine):
    with machine.serve() as server, machine.serve() as other:
        calls = [server.start_call("refund", order_id=1, amount=5)]
        first = machine.page()
        calls.append(server.start_call("refund", order_id=1, amount=5))
        server.start_call("refund", order_id=2, amount=5)
        other.start_call("refund", order_id=3, amount=5)
        [foreign] = machine.page(1).waiting()
        wait_until(lambda: len(first.waiting()) == 2)
        assert foreign not in first.waiting()
        assert first.api("counts").json() == {"to_decide": 2, "to_settle": 0, "stops": []}
        assert first.decide(request=foreign).status_code == 404
        assert first.api("unknown/1", {"happened": True}).status_code == 403
        assert first.decide(Authorization=f"Bearer {foreign}").status_code == 401
        assert first.decide(Host="evil.test").status_code == 403
        assert first.decide(Origin="http://evil.test").status_code == 403
        first.decide()
        for call in calls:
            assert server.reply(call)["result"]["content"][0]["text"] == "Refunded 5"
    assert machine.ledger.read_text() == "local 1 5\n"
    assert machine.opened.read_text().count("\n") == 2


def test_the_browser_gets_a_ticket_that_works_once_and_that_a_look_does_not_spend(machine):
    with machine.serve() as server:
        server.start_call("refund", order_id=1, amount=5)
        ticket = machine.ticket()
        look = httpx2.get(ticket)
        page = Page(redeemed(ticket))
        assert page.key not in f"{ticket} {look.headers} {look.text}"
        assert httpx2.post(ticket).status_code == 410
        assert page.decide(Authorization=f"Bearer {ticket.split('/')[-1]}").status_code == 401


@pytest.fixture
def as_nobody():
    """Gives a `with` block whose new sockets belong to another user."""
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("only root on Linux can make a socket as another user")

    @contextlib.contextmanager
    def changed():
        os.seteuid(65534)
        try:
            yield
        finally:
            os.seteuid(0)

    return changed


def status_of_post(connection, url, host="127.0.0.1"):
    url = httpx2.URL(url)
    with connection:
        connection.connect((host, url.port))
        connection.sendall(f"POST {url.path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n".encode())
        return int(connection.recv(1000).split()[1])


@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_another_user_cannot_use_a_ticket_or_spend_it(machine, as_nobody, host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with as_nobody():
            theirs = socket.socket(family)
    except OSError:
        pytest.skip("this system has no IPv6")
    with machine.serve() as server:
        server.start_call("refund", order_id=1, amount=5)
        assert status_of_post(theirs, machine.ticket(), host) == 403
        assert status_of_post(socket.socket(family), machine.ticket(), host) == 303


@pytest.mark.skipif(not shutil.which("lsof"), reason="needs lsof")
def test_where_there_is_no_proc_lsof_says_whose_a_connection_is():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
    ):
        ends = client.getsockname(), listener.getsockname()
        assert is_listed_by_lsof(*ends, os.geteuid())
        assert not is_listed_by_lsof(*ends, os.geteuid() + 1)
        with listener.accept()[0]:
            client.close()
            # Our own end of a connection must not count as the client's.
            assert not is_listed_by_lsof(*ends, os.geteuid())


def test_with_no_browser_the_terminal_command_and_the_card_are_given(machine):
    machine.env["BROWSER"] = "/bin/false"
    with machine.serve(capabilities=APPS) as server:
        result = server.call("refund", order_id=1, amount=5)
    assert " approve " in result["content"][0]["text"]
    assert "has been opened" not in str(result["content"])
    assert result["_meta"]["mcptoolforge/card"]["ticket"]


def test_a_held_call_does_not_keep_the_server_from_ending(machine):
    with machine.serve() as server:
        server.start_call("refund", order_id=1, amount=5)
        machine.page()
        server.process.stdin.close()
        assert server.process.wait(30) == 0


def test_the_inbox_command_needs_a_terminal_and_answers_what_waits(machine):
    import pty

    command = [sys.executable, "-m", "mcptoolforge", "inbox", "--file", BRANCH]
    env = os.environ | {name: str(value) for name, value in machine.env.items()}
    piped = subprocess.run(command, env=env, input="", capture_output=True, text=True)
    assert piped.returncode == 1 and "needs a terminal" in piped.stderr
    keyboard, terminal = pty.openpty()
    with machine.serve("approve") as server:
        assert server.call("refund", order_id=1, amount=5)["isError"]
        assert server.call("wire")["isError"]
        with subprocess.Popen(command, env=env, stdin=terminal, stdout=subprocess.PIPE) as inbox:
            try:
                page = machine.page()
                [request] = page.api("requests").json()["requests"]
                assert page.decide(request=request["id"]).status_code == 200
                [write] = page.api("unknown").json()["writes"]
                assert page.api(f"unknown/{write['id']}", {"happened": True}).status_code == 200
            finally:
                inbox.terminate()
            assert page.key.encode() not in inbox.stdout.read()
        assert server.call("refund", order_id=1, amount=5)["content"][0]["text"] == "Refunded 5"
    os.close(keyboard)
    os.close(terminal)
