"""What format 2 added: each part has a way to store it, and a check that it still works."""

import asyncio
import contextlib
import os
import re
import shutil
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from gateway.harness import Upstream, tool
from login.office import Host, login_at, office
from login.provider import Provider
from pydantic import SecretStr
from support.http_service import running_service
from support.rounds import CAN_ASK, YES

from mcptoolforge import MCPServer, OutcomeUnknownError, Principal
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.store import Store
from mcptoolforge.approvals import Inbox
from mcptoolforge.gateway import from_mcp
from mcptoolforge.rules import Allow, Approval, Budget, Grant, Once
from mcptoolforge.testing import MCPTestClient

KEY = "a throwaway key that seals nothing but these fixtures"
CENTURY = 100 * 365 * 86_400
LASTING = {"confirmation_ttl": CENTURY, "task_ttl": CENTURY, "audit_retention_days": None}


def verifier_for(door):
    async def verify(token):
        named_door, _, name = token.partition(":")
        return Principal(name, scopes=["finance"]) if named_door == door else None

    return verify


class Bank:
    """A server over HTTP with every rule that keeps state, and its caller and approvers."""

    def __init__(self, store):
        self.made = []
        inbox = Inbox(auth=verifier_for("inbox"), settle="finance", identify=lambda p: p.subject)
        server = MCPServer("bank", auth=verifier_for("mcp"), inbox=inbox, **LASTING)

        @server.write(
            rules=[Allow(), Once("order", within=CENTURY), Budget("amount", 100, CENTURY)]
        )
        def refund(order: int, amount: Decimal) -> str:
            self.made.append(order)
            if order == 13:
                raise OutcomeUnknownError("The bank did not answer.")
            return f"refunded {amount}"

        @server.write(rules=[Grant(calls=2, within=CENTURY)])
        def label(order: int) -> str:
            return "labelled"

        @server.write(rules=[Approval(by="finance", count=2, within=CENTURY)])
        def transfer(order: int, pin: SecretStr) -> str:
            self.made.append(order)
            return f"transferred with {pin.get_secret_value()[::-1]}"

        self.app = server.http_app(store=store, allowed_hosts=["office.test"])
        self._host = Host(self.app)

    async def call(self, name, arguments, **more):
        params = {"name": name, "arguments": arguments, **more}
        reply = await self._host.request({"access_token": "mcp:ann"}, "tools/call", params, CAN_ASK)
        return reply.json()["result"]

    async def text(self, name, **arguments):
        return (await self.call(name, arguments))["content"][-1]["text"]

    async def transfer(self, order):
        """The reply, once the write is not just about to run."""
        while "result is not here yet" in (
            text := await self.text("transfer", order=order, pin="4711")
        ):
            await asyncio.sleep(0.05)
        return text

    async def inbox(self, person, path, **body):
        headers = {"Authorization": f"Bearer inbox:{person}"}
        method, path = "POST" if body else "GET", f"/approvals/api/{path}"
        return (await self._host.http.request(method, path, json=body, headers=headers)).json()

    async def decide(self, person, request, decision="approve"):
        body = {"decision": decision, "version": 1, "note": f"{person}'s note"}
        return await self.inbox(person, f"requests/{request}", **body)


async def fill_bank(store):
    bank, requests = Bank(store), []
    async with bank.app.lifespan():
        await bank.text("refund", order=1, amount="60.50")
        await bank.text("refund", order=13, amount=30)
        state = (await bank.call("label", {"order": 1}))["requestState"]
        ticked = {"confirm": YES | {"content": {"grant": True}}}
        await bank.call("label", {"order": 1}, requestState=state, inputResponses=ticked)
        for order in (21, 22, 23):
            requests.append(re.search(r"The request is (\w+)", await bank.transfer(order))[1])
            await bank.decide("bo", requests[-1])
        await bank.decide("cy", requests[0])
        await bank.decide("cy", requests[1], "decline")
        assert await bank.transfer(21) == "transferred with 1174"
    return requests[2]


async def check_bank(store, half_approved):
    bank = Bank(store)
    async with bank.app.lifespan():
        # Format 2 did not store a call's headers, so nothing shows that this is the same call.
        assert "already made" in await bank.text("refund", order=1, amount="60.50")
        assert "9.5" in await bank.text("refund", order=2, amount=10)
        [unknown] = (await bank.inbox("bo", "unknown"))["writes"]
        await bank.inbox("bo", f"unknown/{unknown['id']}", happened=False)
        assert await bank.text("refund", order=3, amount="39.50") == "refunded 39.50"

        assert [await bank.text("label", order=order) for order in (2, 3)] == ["labelled"] * 2
        assert "requestState" in await bank.call("label", {"order": 4})

        listed = (await bank.inbox("cy", "requests?status=all"))["requests"]
        assert [each["status"] for each in listed] == ["waiting", "declined", "ran"]
        assert await bank.transfer(21) == "transferred with 1174"
        assert "cy's note" in await bank.transfer(22)
        assert "already answered" in (await bank.decide("bo", half_approved))["error"]
        await bank.decide("cy", half_approved)
        assert await bank.transfer(23) == "transferred with 1174"
    assert bank.made == [3, 23]


@contextlib.asynccontextmanager
async def signing_in_at(provider, store):
    login = login_at(provider, token_lifetime=CENTURY, session_lifetime=CENTURY)
    app = office(login, **LASTING).http_app(store=store)
    async with app.lifespan():
        yield Host(app)


async def fill_login(store):
    with running_service() as service:
        async with signing_in_at(Provider(service), store) as host:
            return {"issuer": service.url, "tokens": await host.log_in()}


async def check_login(store, held):
    """The provider is long gone. An access token is checked without it."""
    async with signing_in_at(SimpleNamespace(url=held["issuer"]), store) as host:
        assert await host.call(held["tokens"]) == "ann orders:admin orders:read orders:refund"


async def description_through_gateway(store, offered):
    """Pins belong to a command, so this one has no path in it."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, PATH=path):
        upstream = Upstream(Path(folder))
        upstream.offer(tool("echo", offered))
        shutil.copy(upstream.command[1], folder)
        command = ["python", "upstream.py", "handshake", "."]
        gateway = from_mcp(command, name="gateway", cwd=folder, **LASTING)
        async with MCPTestClient(gateway, store=store) as client:
            return (await client.request_async("tools/list"))["tools"][0]["description"]


async def fill(store):
    assert await description_through_gateway(store, "As ever.") == "As ever."
    with contextlib.closing(Store(store, "bank", OpenedBy.SERVER)) as opened:
        await opened.records.publish({"topic": "none", "from": "then", "body": {}})
    return {"half approved": await fill_bank(store), "login": await fill_login(store)}


async def check(store, held):
    assert "awaits review" in await description_through_gateway(store, "Changed.")
    await check_bank(store, held["half approved"])
    await check_login(store, held["login"])
