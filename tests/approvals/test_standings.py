"""The words for two rare ways in which a write can stand. The browser's tests have the others."""

import sqlite3
from contextlib import closing

import pytest
from gateway.harness import Upstream
from support.rounds import begin

from mcptoolforge import MCPServer, Principal, errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.rules import Approval
from mcptoolforge.testing import MCPTestClient


async def test_a_write_that_waits_for_its_callers_answer_is_paused(tmp_path):
    gateway = from_mcp(Upstream(tmp_path, "stateless").command)
    async with MCPTestClient(gateway, without_elicitation="approve", ask_host=False) as client:
        with pytest.raises(errors.ApprovalRequiredError) as waiting:
            await client.call_tool_async("ask_and_save")
        await client.approve_async(waiting.value.code)
        assert (await begin(client, "ask_and_save")).questions
        [request] = await client.list_approvals_async("all")
        assert request["standing"] == {
            "label": "Paused",
            "tone": "warning",
            "progress": "under way",
            "detail": "It has begun, and has a question for its caller.",
        }


def test_a_write_whose_record_is_gone_is_not_said_to_have_succeeded(tmp_path):
    server = MCPServer("shop")
    server.add_write(lambda: None, "refund", rules=[Approval("finance")])
    with MCPTestClient(server, store=tmp_path / "store.db", principal=Principal("ann")) as ann:
        with pytest.raises(errors.ApprovalPendingError) as pending:
            ann.call_tool("refund")
        bob = ann.as_caller(Principal("bob", scopes=["finance"]))
        assert bob.decide(pending.value.request)["standing"]["label"] == "Done"
        with closing(sqlite3.connect(tmp_path / "store.db")) as database, database:
            database.execute("DELETE FROM mcptoolforge_events")
        [request] = ann.list_approvals("past")
    assert request["outcome"] is None
    assert request["standing"] == {
        "label": "Ran",
        "tone": "plain",
        "progress": "final",
        "detail": "The audit trail no longer has its outcome.",
    }
