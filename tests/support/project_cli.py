"""Running the project commands: as real processes, on a terminal, or in this process."""

import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from mcptoolforge._cli import main

REPOSITORY = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "mcptoolforge"]

BANK = '''
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, SecretStr

from mcptoolforge import Context, Image, MCPServer, ToolError

server = MCPServer("bank", version="3")
PAID = Path(__file__).with_name("paid.txt")


class Visit(BaseModel):
    branch: Literal["north", "south"]
    people: int
    note: str | None = None


@server.read(tags=["money"])
def balance() -> int:
    """Show the balance."""
    print("a stray print")
    return 7


@server.write(confirm="Pay {amount}?", tags=["money"])
def pay(amount: int, pin: SecretStr = SecretStr("0")) -> str:
    """Pay a sum."""
    with PAID.open("a") as file:
        print(amount, file=file)
    return f"paid {amount}"


@server.tool
def echo(text: str = "", count: int = 0, ids: list[int] | None = None, free=None) -> list:
    """Give the arguments back."""
    return [text, count, ids, free]


@server.tool(description="Shout \\x1b[2J text.")
def shout(fail: bool = False) -> list[Image] | str:
    if fail:
        raise ToolError("no \\x1b[2J luck")
    return "one\\x1b]0;title\\x07\\rtwo\\nthree"


@server.tool
async def book(ctx: Context) -> str:
    """Book a visit."""
    return repr((await ctx.elicit("Which visit?", Visit)).data)


@server.resource("bank://rates")
def rates() -> str:
    """The rates."""
    return "2"


@server.resource("bank://accounts/{number}")
def account(number: int) -> str:
    """One account."""
    return str(number)


@server.prompt(name="pay")
def how_to_pay(payee: str) -> str:
    """Explain paying."""
    return payee
'''


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), "utf-8")


def spawn(*args, cwd, input="", env=None):
    return subprocess.run(
        [*COMMAND, *map(str, args)],
        cwd=cwd,
        input=input,
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
    )


@contextlib.contextmanager
def serving(*args, cwd):
    """`run` over HTTP on a free port. Gives the URL that it announces."""
    command = [*COMMAND, "run", "--port", "0", *map(str, args)]
    with subprocess.Popen(command, cwd=cwd, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            said = ""
            while not (found := re.search(r"Serving .* on (http://[^\s\"]+)", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            yield found[1]
        finally:
            process.terminate()
            process.communicate()


def request(number, method, params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}) + "\n"


def invoke(*args, cwd, input=None, env=None):
    """Quicker than `spawn`. Forgets the user's modules afterwards."""
    known = set(sys.modules)
    with contextlib.chdir(cwd), mock.patch.object(sys, "path", list(sys.path)):
        result = CliRunner().invoke(main, list(map(str, args)), input, env, catch_exceptions=False)
    for name in set(sys.modules) - known:
        file = getattr(sys.modules[name], "__file__", None)
        if file and not file.startswith((sys.prefix, sys.base_prefix, str(REPOSITORY / "src"))):
            del sys.modules[name]
    return result


def on_terminal(command, *, cwd, typed):
    """Run with a terminal as stdin, on which `typed` waits to be read."""
    pty = pytest.importorskip("pty", reason="needs a POSIX pseudo-terminal")
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, typed.encode())
        return subprocess.run(
            command, cwd=cwd, stdin=terminal, capture_output=True, encoding="utf-8", timeout=60
        )
    finally:
        os.close(keyboard)
        os.close(terminal)


def missing(reason):
    """Skip a test that lacks a program, unless the environment says that all must be there."""
    (pytest.fail if os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES") else pytest.skip)(reason)
