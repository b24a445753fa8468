"""python ours.py [PORT]. BENCH_VARIANT switches a feature on, and BENCH_TOOLS sets their number."""

import asyncio
import os
import sys

from mcptoolforge import MCPServer

# isort: split
# As in a real program, the framework is imported before the program's own modules.
import workload

variant = os.environ.get("BENCH_VARIANT")
server = owner = MCPServer("bench")
if variant == "mounted":
    server.mount(owner := MCPServer("child"))
for tool in workload.tools(int(os.environ.get("BENCH_TOOLS", 20))):
    owner.add_tool(tool)
options = {}
if variant == "writes":
    server.add_write(workload.add, "pay", confirm="Pay {a} and {b}?")
if variant == "sync writes":

    def is_positive(b: int) -> bool:
        return b > 0

    def question(a: int, b: int) -> str:
        return f"Pay {a} and {b}?"

    server.add_write(workload.add_sync, "pay", validate=is_positive, confirm=question)
if variant == "rules":
    from mcptoolforge.rules import Allow, Ask, Budget, Deny, Grant, Once

    rules = [
        Allow(when=lambda a: a < 10),
        Ask(when=lambda b: b < 0),
        Deny("Too much.", when=lambda a: a > 10**9),
        Once("a", within="1d"),
        Budget("b", 10**9, within="1d"),
        Grant(calls=40, within="1h"),
    ]
    server.add_write(
        workload.add, "pay", confirm="Pay {a} and {b}?", rules=rules, reconcile=lambda a: None
    )
if variant == "growth":
    options = {"max_result_bytes": None}

    @server.tool
    async def nap(seconds: float) -> None:
        await asyncio.sleep(seconds)


if variant == "jwt":
    from mcptoolforge.auth import JWTVerifier

    key = os.environ["BENCH_KEY"]
    options = {"auth": JWTVerifier(public_key=key, issuer="bench", audience="bench")}

if variant == "login":
    from mcptoolforge.auth import Login

    url = os.environ.get("BENCH_URL", f"http://127.0.0.1:{sys.argv[1]}")
    ours = {"client_id": "bench", "client_secret": "bench", "url": url}
    provider, roles = os.environ["BENCH_PROVIDER"], {"*": ["read", "write"]}
    options = {"auth": Login.github(**ours, allow=["*"], roles=roles, base_url=provider)}

if sys.argv[1:]:
    server.run("http", port=int(sys.argv[1]), **options)
else:
    server.run(**options)
