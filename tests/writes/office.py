"""A server for real processes, of this release or the first. Each run of a body is a line."""

import os
import time
from pathlib import Path

from mcptoolforge import MCPServer

FOLDER = Path(os.environ["OFFICE"])
server = MCPServer("office")


def act(what: str, hold: bool = False) -> str:
    done = f"{os.environ.get('STAGE', '')}{what}"
    with (FOLDER / "done").open("a") as lines:
        print(done, file=lines)
    while hold and not (FOLDER / "go on").exists():
        time.sleep(0.01)
    return done


server.add_write(act, "pay", confirm="Pay {what}?")
server.add_write(act, "log", confirm=False)
server.add_read(lambda: "free", "price")

if __name__ == "__main__":
    server.run()
