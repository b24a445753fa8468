"""What a type checker sees of the installed package."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
from typing import assert_type

from mcptoolforge import MCPServer, Tool

server = MCPServer("typed", strict=True)

@server.tool
def bare(a: int, *, b: str = "") -> float: return 1.0
@server.tool()
async def called(a: int) -> str: return ""
@server.tool("name", tags=["a"])
def named(a: int) -> bytes: return b""
@server.read
def read(a: int) -> list[int]: return []
@server.write(confirm="Sure?")
def write(a: int) -> bool: return True
@server.resource("notes://{a}")
def resource(a: int) -> str: return ""
@server.prompt
def prompt(a: int) -> str: return ""

async def main() -> None:
    assert_type(bare(1, b=""), float)
    assert_type(await called(1), str)
    assert_type(named(1), bytes)
    assert_type(read(1), list[int])
    assert_type(write(1), bool)
    assert_type(resource(1) + prompt(1), str)
    assert_type(server.add_tool(bare, "again"), Tool)
    assert_type(server.get_tool("bare"), Tool | None)

# Under --strict, an ignore that hides no error is itself an error.
bare("1")  # type: ignore[arg-type]
named(b=1)  # type: ignore[call-arg]
server.tool(tags=5)  # type: ignore[call-overload]
MCPServer("typed", strikt=True)  # type: ignore[call-arg]
"""


def test_decorators_keep_the_type_of_the_function(tmp_path):
    (tmp_path / "typed.py").write_text(PROGRAM)
    # From the project's folder, to share the cache of its own type check.
    result = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "typed.py"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert "source file" in result.stdout, result.stdout + result.stderr
    assert "typed.py" not in result.stdout, result.stdout
