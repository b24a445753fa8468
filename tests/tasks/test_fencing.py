"""A replica that was frozen must not carry on with a task that another has taken over."""

import signal
import sys

import pytest
from support.http_server import HttpServer
from support.jobs import TASKS, Workshop, poll, text_of
from support.postgres import postgres as postgres

SERVER = """
import os, time
from pathlib import Path
from mcptoolforge import Context, Depends, MCPServer

server, folder = MCPServer("shop"), Path(os.environ["WORKSHOP"])

def step(name):
    with (folder / name).open("a") as lines:
        print(os.getpid(), file=lines)
    while not (folder / f"{name}-{os.getpid()}.go").exists():
        time.sleep(0.01)

def connection(ctx: Context):
    if ctx.headers:  # The request that makes the task opens it too.
        yield
        return
    try:
        step("opened")
        yield
    finally:
        (folder / "closed").write_text("x")

@server.write(confirm=False, task=True)
def pay(db=Depends(connection)) -> str:
    step("began")
    return "paid"
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGSTOP")
def test_a_thawed_replica_does_not_begin_the_body_again(tmp_path, postgres):
    (tmp_path / "server.py").write_text(SERVER)
    shop = Workshop(tmp_path, postgres.new_database())
    flags = "--file", tmp_path / "server.py"
    with HttpServer.run(*flags, env=shop.env) as frozen:
        task = frozen.client(capabilities=TASKS).call("pay")
        shop.wait_for("opened")
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            with HttpServer.run(*flags, env=shop.env) as other:
                shop.release(f"opened-{other.process.pid}")
                shop.wait_for("began")
                shop.release(f"opened-{frozen.process.pid}")
                shop.release(f"began-{frozen.process.pid}")
                frozen.process.send_signal(signal.SIGCONT)
                shop.wait_for("closed")
                shop.release(f"began-{other.process.pid}")
                assert text_of(poll(other.client(capabilities=TASKS), task)["result"]) == "paid"
        finally:
            frozen.process.send_signal(signal.SIGCONT)
    assert shop.lines("began") == [str(other.process.pid)]
