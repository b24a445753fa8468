"""A scope of approvers that nobody can hold is pointed out, since a request would wait in vain."""

import pytest
from support.http_server import HttpServer

SERVER = """
from mcptoolforge import MCPServer, Principal
from mcptoolforge.approvals import Inbox
from mcptoolforge.auth import BearerTokens
from mcptoolforge.rules import Approval, Scope

tokens = BearerTokens({{"token-of-bob": Principal("bob", scopes=["finance", "operator"])}})
inbox = Inbox(auth={people}, settle="operater", identify=lambda principal: principal.subject)
agents = BearerTokens({{"token-of-ann": Principal("ann")}})
server = MCPServer("shop", auth=agents, inbox=inbox, implied_scopes={{"finance": ["refunds"]}})
server.add_write(lambda: None, "refund", rules=[Approval(by="refunds", escalate_to="finanse")])
server.add_write(lambda: None, "wire", rules=[Approval(by=lambda: Scope("board"))])
server.add_write(lambda: None, "pay")
"""
RULES = '[[rules]]\nrule = "approval"\ntools = ["pay"]\nby = "financ"\nescalate_to = "finance"\n'
WARNINGS = [
    "'operater', which `settle` of the Inbox names. Did you mean 'operator'?",
    "'finanse', which `escalate_to` of an Approval rule of 'refund' names. Did you mean 'finance'?",
    "'financ', which `by` of an Approval rule of 'pay' names. Did you mean 'finance'?",
    "'board', which `by` of an Approval rule of 'wire' names. Give it to a role, or to a token of "
    "the inbox.",
]


@pytest.mark.parametrize(("people", "expected"), [("tokens", WARNINGS), ("lambda token: None", [])])
def test_each_is_named_once_where_the_scopes_can_be_known(tmp_path, people, expected):
    (tmp_path / "server.py").write_text(SERVER.format(people=people))
    (tmp_path / "rules.toml").write_text(RULES)
    flags = "--file", tmp_path / "server.py", "--rules", tmp_path / "rules.toml"

    def warnings():
        said = (line.partition("can hold the scope ")[2] for line in server.stderr.splitlines())
        return list(filter(None, said))

    with HttpServer.run(*flags, env={"MCPTOOLFORGE_STORE": tmp_path / "store.db"}) as server:
        client = server.client(token="token-of-ann")
        client.result("tools/list")
        assert warnings() == expected[:3]
        for tool in ("refund", "wire"):
            assert "The request is" in client.call(tool)["content"][0]["text"]
        assert warnings() == expected
