import pytest
from console.harness import Person, running_dev
from playwright.sync_api import expect

pytest.importorskip("dbos", reason="needs the tasks extra")

SERVER = """
import asyncio, os
from mcptoolforge import Context, MCPServer

server = MCPServer("exporter")

@server.write(confirm="Export?", task="required")
async def export(ctx: Context) -> str:
    ctx.report_progress(1, 2, "half done")
    while not os.path.exists("go"):
        await asyncio.sleep(0.01)
    return "exported"
"""


def test_a_task_is_confirmed_and_followed_to_its_end(page, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    with running_dev(tmp_path) as dev:
        person = Person(page, dev)
        person.run("export")
        person.press("Confirm")
        expect(page.locator(".progress")).to_contain_text("half done")
        (tmp_path / "go").touch()
        person.sees("exported")
        expect(person.tab("Wire")).to_contain_text("tasks/get")
