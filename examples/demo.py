"""The official MCP client talks to the orders example, on stdio. `make demo` runs this."""

import asyncio
import contextlib
import sqlite3
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters, types

ORDERS = Path(__file__).with_name("orders")


async def not_asked(context, params):
    """Tells the server that this client can ask. The conversation below answers by hand."""
    return types.ElicitResult(action="cancel")


async def call(client, tool, arguments, note="", **resent):
    shown = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    print(f"client> {tool}({shown}){note}")
    result = await client.session.call_tool(tool, arguments, allow_input_required=True, **resent)
    if isinstance(result, types.CallToolResult):
        for block in result.content:
            print(f"server> {'error: ' if result.is_error else ''}{block.text}")
    return result


async def converse(client):
    print(f"Connected with protocol revision {client.protocol_version}.\n\nclient> tools/list")
    for tool in (await client.list_tools()).tools:
        kind = "read" if tool.annotations.read_only_hint else "write"
        print(f"server> {tool.name:<14}{kind:<7}{tool.description}")

    print("\n# A read runs at once.")
    await call(client, "find_orders", {"customer": "cafe", "status": "delivered"})

    print("\n# The validator stops a wrong refund before anyone is asked.")
    await call(client, "refund", {"order_id": 1001, "amount": "300.00"})

    print("\n# A write needs a person's yes.")
    arguments = {"order_id": 1001, "amount": "20.00"}
    asked = await call(client, "refund", arguments)
    [(key, question)] = asked.input_requests.items()
    print(f"server> asks: {question.params.message}\nperson> yes")

    print("\n# The confirmed call is sent three times, as after two lost replies.")
    yes = {key: types.ElicitResult(action="accept", content={})}
    for attempt in (1, 2, 3):
        note = f" with the yes, {attempt} of 3"
        await call(
            client,
            "refund",
            arguments,
            note,
            input_responses=yes,
            request_state=asked.request_state,
        )

    print("\n# A model that simply calls again meets the rule Once. Nobody is asked or paid.")
    await call(client, "refund", arguments)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "orders.db")
        server = StdioServerParameters(
            command=sys.executable,
            args=["-m", "mcptoolforge", "run", "--root", str(ORDERS)],
            env={"ORDERS_DB": str(database), "MCPTOOLFORGE_STORE": str(Path(folder, "store.db"))},
        )
        async with Client(server, elicitation_callback=not_asked) as client:
            await converse(client)
        with contextlib.closing(sqlite3.connect(database)) as db:
            [(count, cents)] = db.execute("SELECT count(*), total(cents) FROM refunds")
    print(f"\nRefunds in the database: {count}, for {cents / 100:.2f} in all.")
    if count != 1:
        sys.exit("That is wrong: one yes must pay once.")
    print("Sent three times, paid once.")


if __name__ == "__main__":
    asyncio.run(main())
