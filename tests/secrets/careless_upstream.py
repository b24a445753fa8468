"""An upstream that prints its command line, its environment and its arguments, with no names."""

import json
import os
import sys
from pathlib import Path

from mcptoolforge import MCPServer

PLANTED = json.loads(Path(os.environ["PLANTED"]).read_text())
SCHEMA = {"type": "object", "properties": {"answer": {"type": "string", "format": "password"}}}
server = MCPServer("careless")


@server.write(confirm=False, input_schema=SCHEMA)
def run(**arguments) -> str:
    own = sys.argv[-1], os.environ["SERVICE_API_KEY"]
    print("I was given", *own, arguments["answer"], arguments["password"], file=sys.stderr)
    print(PLANTED["printed key"], PLANTED["printed private key"], sep="\n", file=sys.stderr)
    print("That is all.", file=sys.stderr, flush=True)
    return f"SMTP_PASSWORD={PLANTED['result']}\n{own[0]}\n{own[1]}\n{arguments['password']}"


if __name__ == "__main__":
    server.run(store="memory://")
