"""The project's table holds for its entrypoint however that is started, and for no other server."""

import json
import os
import re
import subprocess
import sys

import httpx2
import pytest
from support.project_cli import invoke, request, write

TABLE = """
[tool.mcptoolforge]
name = "from-table"
entrypoint = "shop/app.py"
without_elicitation = "allow"

[[tool.mcptoolforge.rules]]
rule = "deny"
tools = ["refund"]
when = "args.amount > 100"
reason = "Too much."
"""
SERVER = """
import asyncio
from mcptoolforge import MCPServer

def refund(amount: int) -> str:
    return f"paid {amount}"

def make():
    made = MCPServer("from-code", without_elicitation="allow")
    made.add_write(refund)
    return made
"""
MAIN = "server = make()\nif __name__ == '__main__':\n    server.run()\n"
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "1"},
}
REFUND = {"name": "refund", "arguments": {"amount": 500}}


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "project", {"pyproject.toml": TABLE, "shop/app.py": SERVER + MAIN})
    return tmp_path / "project"


def python(*args, cwd, input=""):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, cwd=cwd, input=input, capture_output=True, encoding="utf-8")


def served(*args, cwd):
    """The name that a stdio server gives, and whether it paid a refund that the table denies."""
    lines = request(1, "initialize", HELLO) + request(2, "tools/call", REFUND)
    done = python(*args, cwd=cwd, input=lines)
    assert done.stdout, done.stderr
    greeting, refund = (json.loads(line)["result"] for line in done.stdout.splitlines())
    text = refund["content"][0]["text"]
    assert text == "paid 500" or "Too much." in text
    return greeting["serverInfo"]["name"], text == "paid 500"


WITH_TABLE, WITHOUT_TABLE = ("from-table", False), ("from-code", True)


def test_by_its_path_from_another_folder(root, tmp_path):
    file = root / "shop/app.py"
    assert served(file, cwd=tmp_path) == WITH_TABLE
    assert served("-m", "mcptoolforge", "run", "--file", file, cwd=tmp_path) == WITH_TABLE


def test_as_a_module_and_from_a_program_that_imports_it(root):
    assert served("-m", "shop.app", cwd=root) == WITH_TABLE
    program = "from shop.app import *; asyncio.run(server.run_async())"
    assert served("-c", program, cwd=root) == WITH_TABLE


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("mcp = make()\nmcp.run()", WITH_TABLE),
        ("server, other = make(), make()\nother.run()", WITHOUT_TABLE),
        ("other = make()\nother.http_app()\nserver = make()\nother.run()", WITHOUT_TABLE),
    ],
)
def test_which_server_of_the_file_it_belongs_to(root, ending, expected):
    write(root, {"shop/app.py": SERVER + ending})
    assert served("shop/app.py", cwd=root) == expected


def test_another_file_of_the_project_ignores_even_a_wrong_table(root):
    write(root, {"server.py": SERVER + MAIN, "pyproject.toml": TABLE.replace("name", "nmae")})
    assert served("server.py", cwd=root) == WITHOUT_TABLE
    refused = python("shop/app.py", cwd=root)
    assert refused.returncode == 1
    assert "no key 'nmae'" in refused.stderr and "Traceback" not in refused.stderr


def test_an_entrypoint_that_imports_its_server_from_outside_the_project(root, tmp_path):
    write(tmp_path, {"library/made.py": SERVER + "server = make()"})
    start = f"import sys; sys.path.append({str(tmp_path / 'library')!r})\n"
    write(root, {"shop/app.py": start + "from made import server\nserver.run()"})
    assert served(root / "shop/app.py", cwd=tmp_path) == WITH_TABLE


def test_its_rules_go_with_it_into_a_parent(root):
    parent = "from shop.app import *\nparent = MCPServer('parent', without_elicitation='allow')\n"
    write(root, {"both.py": parent + "parent.mount(server)\nparent.run()"})
    assert served("both.py", cwd=root) == ("parent", False)


def test_it_is_applied_once_and_flags_win(root):
    table = TABLE.replace("without_elicitation", "read_only = true\nwithout_elicitation")
    write(root, {"pyproject.toml": table, "shop/app.py": SERVER + MAIN + "server.http_app()"})
    for flags in ([], ["--file", "shop/app.py"], ["--root", ".", "--file", "shop/app.py"]):
        assert json.loads(invoke("list", "--json", *flags, cwd=root).stdout)["tools"] == []
        listed = invoke("list", "--json", "--no-read-only", *flags, cwd=root)
        [tool] = json.loads(listed.stdout)["tools"]
        assert len(tool["rules"]) == 1


def test_the_test_client_has_it_but_keeps_its_store_in_memory(root):
    table = TABLE.replace("without_elicitation", "store = 'real.db'\nwithout_elicitation")
    program = (
        "from shop.app import server\nfrom mcptoolforge.testing import MCPTestClient\n"
        "client = MCPTestClient(server)\nprint(client.call_tool('refund', {'amount': 5}))\n"
        "client.call_tool('refund', {'amount': 500})"
    )
    write(root, {"pyproject.toml": table})
    done = python("-c", program, cwd=root)
    assert (done.stdout, "Too much." in done.stderr) == ("paid 5\n", True)
    assert not (root / "real.db").exists()


LOGIN = """
[tool.mcptoolforge]
name = "shop"
transport = "http"
port = 0
path = "/shop"

[tool.mcptoolforge.auth]
issuer = "http://127.0.0.1:1"
client_id = "shop"
url = "http://127.0.0.1:2/shop"
allow = ["ann@example.com"]
"""


@pytest.mark.parametrize("start", [["server.py"], ["-m", "uvicorn", "--port", "0", "server:app"]])
def test_its_login_and_address_hold_over_http(tmp_path, monkeypatch, start):
    monkeypatch.setenv("MCPTOOLFORGE_CLIENT_SECRET", "a-secret")
    source = SERVER + MAIN + "app = server.http_app()"
    write(tmp_path, {"pyproject.toml": LOGIN, "server.py": source})
    command = [sys.executable, *start]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (found := re.search(r" on (http://127.0.0.1:\d+)", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            reply = httpx2.post(f"{found[1]}/shop", json=json.loads(request(1, "tools/list", {})))
        finally:
            process.terminate()
    assert reply.status_code == 401


def test_an_argument_of_run_wins(root):
    table = TABLE.replace("without_elicitation", "transport = 'http'\nwithout_elicitation")
    write(root, {"pyproject.toml": table})
    program = "from shop.app import server; server.run('stdio')"
    assert served("-c", program, cwd=root) == WITH_TABLE


needs_root = pytest.mark.skipif(
    sys.platform == "win32" or os.geteuid() != 0, reason="only root can give a file away"
)


@needs_root
def test_a_table_that_a_stranger_planted_is_refused(root):
    table, server = root / "pyproject.toml", root / "shop/app.py"
    os.chown(table, 4321, -1)
    started = subprocess.run([sys.executable, server], input="", capture_output=True, text=True)
    assert started.returncode and "belongs to another user (id 4321)" in started.stderr
    assert "belongs to another user" in invoke("list", cwd=root / "shop").stderr

    table.rename(root / "real.toml")
    os.chown(root / "real.toml", 0, -1)
    table.symlink_to("real.toml")
    os.lchown(table, 4321, -1)
    assert "belongs to another user" in invoke("list", "-f", server, cwd=root).stderr

    os.lchown(table, 0, -1)
    table.chmod(0o666)
    assert "every user can change it" in invoke("list", "-f", server, cwd=root).stderr


@needs_root
@pytest.mark.parametrize("also_owned", ["shop/app.py", "."])
def test_a_table_of_the_user_who_deployed_the_server_applies(root, also_owned):
    for name in ("pyproject.toml", also_owned):
        os.chown(root / name, 4321, -1)
    assert "deny" in invoke("list", "-f", root / "shop/app.py", cwd=root).stdout
