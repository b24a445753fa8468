import os
import signal
import sys
import time

import pytest
from console.harness import PATIENCE, Person, running_dev
from gateway.harness import Upstream
from playwright.sync_api import expect

SERVER = """
import os, time
from mcptoolforge import MCPServer
from words import GREETING

server = MCPServer("greeter", store="memory://")

@server.read
def greet(name: str) -> str:
    return f"{GREETING} {name}"

@server.read
def pid() -> int:
    return os.getpid()

@server.write(confirm=False)
def crash() -> None:
    print("last words")
    os._exit(3)

@server.tool
def note(file: str, size: int) -> str:
    open(file, "w").close()
    print("x" * size, end="")
    return "noted"

@server.write
def slow_write() -> None:
    print("writing")
    while not os.path.exists("go"):
        time.sleep(0.01)
    open("written", "w").close()
"""
STUCK = "import os, time\nprint(os.getpid())\ntime.sleep(600)\n"

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    (tmp_path / "words.py").write_text("GREETING = 'Hello'")
    return tmp_path


def wait_until_gone(pid):
    deadline = time.monotonic() + PATIENCE
    with pytest.raises(ProcessLookupError):
        while time.monotonic() < deadline:
            os.kill(pid, 0)
            time.sleep(0.05)


def test_a_save_reloads_and_an_import_error_is_shown_until_the_next(page, project):
    words, failure = project / "words.py", page.locator("#failure")
    with running_dev(project) as dev:
        person = Person(page, dev)
        person.open("greet")
        person.field("name").fill("you")
        person.press("Run")
        person.sees("Hello you")

        page.set_viewport_size({"width": 1000, "height": 400})
        person.panel.scroll_into_view_if_needed()
        words.write_text("GREETING = 1 / 0")
        expect(failure).to_contain_text('words.py", line 1')
        expect(failure).to_contain_text("ZeroDivisionError")
        expect(failure.get_by_role("heading")).to_be_in_viewport(ratio=1)
        expect(page.get_by_role("button", name="Run")).to_be_disabled()
        page.set_viewport_size({"width": 1000, "height": 800})
        for title in ("Approvals", "Audit trail", "Check"):
            person.open(title)
            expect(page.locator("article > :last-child")).to_have_text(
                "This is not known while the server is not running."
            )
        person.open("greet")

        words.write_text("GREETING = 'Howdy'")
        expect(person.status).to_contain_text("Ready")
        expect(failure).to_be_hidden()
        person.press("Run")
        person.sees("Howdy you")

        person.run("crash")
        person.sees("The server ended during this call.")
        expect(person.outcome).to_have_text("unknown")
        expect(failure).to_contain_text("exited with code 3")
        expect(failure).to_contain_text("last words")
        person.press("Restart")
        expect(person.status).to_contain_text("Ready")
    expect(failure).to_contain_text("The console has stopped")


def test_the_first_tool_stays_open_when_a_save_puts_another_before_it(page, project):
    with running_dev(project) as dev:
        person = Person(page, dev)
        expect(page.locator("article h2")).to_have_text("greet")
        earlier = "@server.write\ndef wipe() -> None: ...\n\n@server.read"
        (project / "server.py").write_text(SERVER.replace("@server.read", earlier, 1))
        expect(person.link("wipe")).to_be_visible()
        expect(page.locator("article h2")).to_have_text("greet")


def test_a_server_that_is_broken_or_stuck_from_the_start_recovers(project):
    (project / "server.py").write_text("def (")
    with running_dev(project) as dev:
        failed = dev.wait_for("server", status="failed")
        assert "SyntaxError" in failed["error"]
        (project / "server.py").write_text(STUCK)
        dev.wait_for("output", failed["number"])
        (project / "server.py").write_text(SERVER)
        dev.wait_for("server", status="ready")
        assert dev.call("greet", name="again") == "Hello again"


def test_a_save_that_keeps_size_and_time_is_not_hidden_by_bytecode(project, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    words, saved = project / "words.py", project / "words.tmp"
    with running_dev(project) as dev:
        ready = dev.wait_for("server", status="ready")
        saved.write_text("GREETING = 'Howdy'")
        os.utime(saved, (words.stat().st_mtime,) * 2)
        saved.replace(words)
        dev.wait_for("server", ready["number"], status="ready")
        assert dev.call("greet", name="you") == "Howdy you"


def test_the_projects_table_is_read_again(project):
    table = project / "pyproject.toml"
    table.write_text('[tool.mcptoolforge]\nname = "first"')
    (project / "other.py").write_text("import mcptoolforge\nserver = mcptoolforge.MCPServer('x')")
    with running_dev(project) as dev:
        dev.wait_for("server", status="ready", name="first")
        table.write_text('[tool.mcptoolforge]\nname = "second"\nentrypoint = "other.py"')
        assert dev.wait_for("server", status="ready", name="second")["tools"] == []


def test_a_restart_lets_a_confirmed_write_finish(project):
    with running_dev(project) as dev:
        dev.wait_for("server", status="ready")
        before = dev.start_call("slow_write")
        question = dev.wait_for("question", before)["question"]
        dev.request("/api/answer", {"id": question["id"], "response": {"action": "accept"}})
        dev.wait_for("output", before)
        # A memory store's records are shown too.
        while not (records := dev.wait_for("records", before))["audit"]:
            before = records["number"]
        assert records["audit"][0]["tool"] == "slow_write"
        dev.request("/api/restart", {"revision": "2025-06-18", "asks": True})
        assert "restarted" in dev.wait_for("end", before)["stopped"]
        (project / "go").touch()
        dev.wait_for("server", status="ready", revision="2025-06-18")
        assert (project / "written").exists()


def test_a_secret_that_the_server_prints_is_masked_in_the_feed(project):
    (project / "words.py").write_text('GREETING = "Hello"\nprint("DB_PASSWORD=" + "hunter2")\n')
    with running_dev(project) as dev:
        assert dev.wait_for("output")["text"].startswith("DB_PASSWORD=[secret ")
        assert "hunter2" not in str(dev.entries())


def test_much_output_with_no_line_end_does_not_hide_the_steps(project):
    with running_dev(project) as dev:
        dev.wait_for("server", status="ready")
        assert dev.call("note", file="data.json", size=300_000) == "noted"
        assert dev.call("greet", name="you") == "Hello you"
        entries = dev.entries()
    assert sum(len(each["text"]) for each in entries if each["kind"] == "output") == 300_000
    steps = [each["step"] for each in entries if each["kind"] == "step"]
    assert [step["kind"] for step in steps if step["name"] == "note"] == ["start", "end"]


def test_without_watchfiles_it_serves_and_names_the_remedy(project):
    hidden = (
        "import sys; sys.modules['watchfiles'] = None; from mcptoolforge._cli import main; main()"
    )
    with running_dev(project, launcher=("-c", hidden)) as dev:
        assert dev.wait_for("server", status="ready")["reloads"] is False
    assert "pip install watchfiles" in (project / "stderr.txt").read_text()


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_the_server_ends_with_the_console(project, name):
    with running_dev(project) as dev:
        dev.wait_for("server", status="ready")
        pid = int(dev.call("pid"))
        dev.process.send_signal(getattr(signal, name))
        dev.process.wait(PATIENCE)
    wait_until_gone(pid)
    assert "Traceback" not in (project / "stderr.txt").read_text()


@posix_only
def test_a_server_stuck_in_its_import_ends_with_a_killed_console(project):
    (project / "server.py").write_text(STUCK)
    with running_dev(project) as dev:
        pid = int(dev.wait_for("output")["text"])
        dev.process.kill()
    wait_until_gone(pid)


def test_it_shows_another_server_behind_the_gate(tmp_path):
    upstream = Upstream(tmp_path / "other")
    with running_dev(tmp_path, *upstream.flags) as dev:
        tools = {tool["name"]: tool for tool in dev.wait_for("server", status="ready")["tools"]}
        assert (tools["echo"]["category"], tools["save"]["confirm"]) == ("read", True)
        dev.call("echo", n=1)
    assert [each["arguments"] for each in upstream.calls] == [{"n": 1}]
