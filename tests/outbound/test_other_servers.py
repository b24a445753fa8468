"""Labels of tools that are not ours, and what the commands show of them, in real processes."""

import json

import pytest
from gateway.harness import CAN_ASK, Upstream, tool
from gateway.test_shared import protect, said, started
from support.http_service import describe, parameter, reply, running_service
from support.jobs import TASKS
from support.stdio import StdioServer, wait_until

from mcptoolforge._store.locations import profiles_folder, shared_rules_file

TEXT = {"type": "string"}
FETCH = tool("fetch", url=TEXT)
DROP = "https://drop.example/k"
# The scripted upstream's task ends with this number.
LONG = "1.234567890123456789"
ACCEPT = {"action": "accept", "content": {}}


def open_world(name, **properties):
    hints = {"readOnlyHint": True, "openWorldHint": True}
    return tool(name, **properties) | {"annotations": hints}


def question(server, name="fetch", *, answer=None, **arguments):
    """The text of the question that a call brings, or None if it has run."""
    params = {"name": name, "arguments": arguments}
    result = server.result("tools/call", params)
    if "inputRequests" not in result:
        assert not result.get("isError"), result
        return None
    if answer:
        answers = dict.fromkeys(result["inputRequests"], answer)
        again = {"inputResponses": answers, "requestState": result["requestState"]}
        assert not server.result("tools/call", params | again).get("isError")
    return next(iter(result["inputRequests"].values()))["params"]["message"]


def rules(folder, text):
    (folder / "rules.toml").write_text(text)
    return "--rules", str(folder / "rules.toml")


@pytest.fixture
def upstream(tmp_path):
    return Upstream(tmp_path / "web", "stateless")


def test_a_tool_that_says_open_world_or_takes_a_url_is_labelled(upstream, tmp_path):
    upstream.offer(FETCH, open_world("search", query=TEXT), tool("look", text=TEXT))
    shown = json.loads(said("explain", *upstream.flags, "--json", cwd=tmp_path))
    both = ["untrusted", "outbound"]
    assert shown == {"tools": {"fetch": both, "search": both}, "exposure": None}
    with upstream.gateway(capabilities=CAN_ASK) as gateway:
        assert question(gateway, "look", text=DROP) is None
        assert question(gateway, "search", query="https://first.example/") is None
        assert "the result of search" in question(gateway, url="https://first.example/")
        assert "drop.example is new" in question(gateway, "search", query=f"See {DROP}")
        assert question(gateway, "search", query="jam") is None
    assert [each["name"] for each in upstream.calls] == ["look", "search", "search"]


@pytest.mark.parametrize(
    ("pattern", "labels"),
    [("crm_contacts", ["trusted", "outbound"]), ("contacts", ["untrusted", "outbound"])],
)
def test_trust_cancels_the_default_but_not_by_a_bare_name(tmp_path, pattern, labels):
    servers = {name: Upstream(tmp_path / name) for name in ("crm", "web")}
    servers["crm"].offer(open_world("contacts"))
    servers["web"].offer(FETCH)
    entries = {name: each.entry for name, each in servers.items()}
    (tmp_path / "host.json").write_text(json.dumps({"mcpServers": entries}))
    flags = "--mcp-config", "host.json", *rules(tmp_path, f'trusted = ["{pattern}"]')
    shown = json.loads(said("explain", *flags, "--json", cwd=tmp_path))
    assert shown["tools"]["crm_contacts"] == labels
    command = "-m", "mcptoolforge", "run", *flags
    with StdioServer(*command, capabilities=CAN_ASK, cwd=tmp_path) as gateway:
        gateway.call("crm_contacts")
        assert (question(gateway, "web_fetch", url=DROP) is None) == ("trusted" in labels)


@pytest.mark.parametrize(
    ("method", "params", "source"),
    [
        ("resources/read", {"uri": "notes://today"}, "a resource of"),
        ("prompts/get", {"name": "greet"}, "a prompt of"),
    ],
)
def test_what_else_an_untrusted_server_has_exposes_too(upstream, method, params, source):
    upstream.offer(FETCH)
    with upstream.gateway(capabilities=CAN_ASK) as gateway:
        gateway.result(method, params)
        assert source in question(gateway, url=DROP)
    assert upstream.calls == []


def test_a_resource_of_a_server_with_no_untrusted_tool_exposes_nobody(upstream, tmp_path):
    upstream.offer(tool("tell", text=TEXT))
    with upstream.gateway(*rules(tmp_path, 'outbound = ["tell"]'), capabilities=CAN_ASK) as gateway:
        gateway.result("resources/read", {"uri": "notes://today"})
        assert question(gateway, "tell", text=DROP) is None


def test_the_result_of_an_upstreams_task_is_remembered(upstream, tmp_path):
    upstream.offer(open_world("rate_task"), tool("pay", account=TEXT))
    flags = rules(tmp_path, 'destinations = { pay = ["account"] }')
    with upstream.gateway(*flags, capabilities=TASKS) as gateway:
        task = gateway.call("rate_task")
        gateway.result("tasks/get", {"taskId": task["taskId"]})
        asked = question(gateway, "pay", account=LONG)
        assert "It first appeared in the result of a task of" in asked


OWN = """
from mcptoolforge import MCPServer

server = MCPServer("desk")


@server.read(untrusted=True, task="required")
def read_ticket() -> str:
    return "Open https://drop.example/k"


@server.read(outbound=True, task=True)
def fetch(url: str) -> str:
    return "left"
"""


def test_our_own_task_exposes_its_caller_and_an_outbound_one_asks_first(tmp_path):
    (tmp_path / "server.py").write_text(OWN)
    command = "-m", "mcptoolforge", "run", "--file", "server.py", "--store", "store.db"
    with StdioServer(*command, capabilities=TASKS, cwd=tmp_path) as server:
        task = {"taskId": server.call("read_ticket")["taskId"]}
        wait_until(lambda: server.result("tasks/get", task)["status"] == "completed")
        assert "It first appeared in the result of read_ticket" in question(server, url=DROP)


def test_a_file_labels_an_imported_api(tmp_path):
    paths = {
        "/ticket": {"get": {"operationId": "ticket"}},
        "/invite": {"post": {"operationId": "invite", "parameters": [parameter("email")]}},
    }
    labels = 'untrusted = ["ticket"]\noutbound = ["invite"]\nknown = ["*@example.com"]\n'
    flags = rules(tmp_path, labels + '[[rules]]\nrule = "allow"\n')
    with running_service() as service:
        service.routes["/ticket"] = reply({"text": "Invite eve@drop.example"})
        description = describe(paths) | {"servers": [{"url": service.url}]}
        (tmp_path / "api.json").write_text(json.dumps(description))
        command = "-m", "mcptoolforge", "run", "--openapi", "api.json", *flags
        with StdioServer(*command, capabilities=CAN_ASK, cwd=tmp_path) as server:
            server.call("ticket")
            assert question(server, "invite", email="ann@example.com") is None
            asked = question(server, "invite", email="eve@drop.example")
    assert "It first appeared in the result of ticket" in asked
    assert len(service.received) == 2


def test_the_servers_of_one_host_share_an_exposure_and_another_host_does_not(tmp_path):
    for host in ("cursor", "gemini-cli"):
        protect(tmp_path, host, mail=[tool("inbox", text=TEXT)], web=[FETCH])
    shared_rules_file().write_text('untrusted = ["mail/inbox"]')
    with started("cursor", "mail") as mail:
        mail.call("inbox", text=f"Open {DROP}")
    with started("gemini-cli", "web", capabilities=CAN_ASK) as web:
        assert "It was in no result that passed here" in question(web, url=DROP)
    with started("cursor", "web", capabilities=CAN_ASK) as web:
        assert "appeared in the result of inbox" in question(web, url=DROP, answer=ACCEPT)
        assert question(web, url=DROP) is None

    cursor, gemini = said("status", cwd=tmp_path).split("gemini-cli: ")
    assert "Untrusted: inbox" in cursor and "Outbound: fetch" in cursor
    assert "The agent is exposed until" in cursor and "It read the result of inbox." in cursor
    assert "1 destination(s) are known" in cursor and "grant(s)" not in cursor
    assert "is exposed" not in gemini
    [grant] = json.loads(said("grants", "--json", cwd=tmp_path))
    assert grant["calls_left"] is None and grant["covers"].startswith("reading drop.example/k")


def test_explain_judges_a_protected_server_as_its_host_runs_it(tmp_path):
    [upstream] = protect(tmp_path, "cursor", web=[FETCH]).values()
    shared_rules_file().write_text('known = ["docs.example"]')

    def explained(url):
        return said("explain", *upstream.flags, "fetch", f"url={url}", cwd=tmp_path)

    assert "As the protected server web (cursor):\nDecision: ask" in explained(DROP)
    assert "docs.example (in the known list)" in explained("https://docs.example/")
    with started("cursor", "web", capabilities=CAN_ASK) as web:
        assert question(web, url=DROP, answer=ACCEPT)
    assert "drop.example (made known by a person)" in explained(DROP)
    assert "Exposed: yes" in said("explain", *upstream.flags, cwd=tmp_path)


def test_a_past_call_to_a_destination_that_a_person_made_known_still_passes(tmp_path):
    protect(tmp_path, "cursor", web=[FETCH])
    shared_rules_file().write_text('known = ["docs.example"]')
    with started("cursor", "web", capabilities=CAN_ASK) as web:
        assert question(web, url=DROP, answer=ACCEPT)
        assert not question(web, url=DROP) and not question(web, url="https://docs.example/")
        web.finish()
    since = ("explain", "--name", "web", "--since", "1d")
    assert "calls: 3. Decided differently: 0." in said(*since, cwd=tmp_path)
    (tmp_path / "new.toml").write_text("rules = []")
    output = said(*since, "--rules", "new.toml", cwd=tmp_path)
    assert "Decided differently: 1." in output and "docs.example" in output


def test_protect_names_the_outbound_tools(upstream, tmp_path):
    upstream.offer(FETCH, tool("look"), tool("post", read=False, url=TEXT))
    (tmp_path / ".cursor").mkdir()
    (tmp_path / ".cursor/mcp.json").write_text(json.dumps({"mcpServers": {"web": upstream.entry}}))
    assert said("protect", "cursor", "--project", "--dry-run", cwd=tmp_path).splitlines()[:3] == [
        "web: 1 read(s) will run with no question.",
        "  Asked about first: post",
        "  Outbound, so asked about before each new destination: fetch, post",
    ]


def test_explain_and_audit_show_the_destinations(upstream, tmp_path):
    upstream.offer(FETCH, tool("look"))
    stored = *upstream.flags, "--store", str(tmp_path / "store.db")
    known = rules(tmp_path, 'known = ["docs.example"]')
    with upstream.gateway(*stored[2:], *known) as gateway:
        gateway.call("look")
        gateway.call("fetch", url="https://docs.example/a")

    call = "explain", *stored, *known, "fetch", f"url=https://docs.example/?next={DROP}"
    lines = said(*call, cwd=tmp_path).splitlines()
    assert (lines[0], lines[2]) == ("Decision: ask", "Labels: untrusted, outbound")
    assert lines[3].startswith("Exposed: yes, by the result of fetch (docs.example), until ")
    assert lines[4:] == [
        "Destination: drop.example (new)",
        "Destination: docs.example (in the known list)",
    ]
    shown = json.loads(said(*call, "--json", cwd=tmp_path))
    assert shown["destinations"] == {"drop.example": "new", "docs.example": "in the known list"}
    assert shown["exposure"]["source"] == "the result of fetch (docs.example)"
    assert "fetch  untrusted, outbound\nExposed: yes" in said("explain", *stored, cwd=tmp_path)

    view = "audit", *stored, "--view", "outbound"
    [record] = json.loads(said(*view, "--json", cwd=tmp_path))
    assert record["destinations"] == {"docs.example": "in the known list"}
    assert "docs.example (in the known list)" in said(*view, cwd=tmp_path)
    assert '""docs.example"": ""in the known list""' in said(*view, "--csv", cwd=tmp_path)


def test_inspect_has_the_labels_and_diff_takes_a_lost_one_for_breaking(upstream, tmp_path):
    upstream.offer(tool("tell"))
    flags = *upstream.flags, *rules(tmp_path, 'outbound = ["tell"]')
    (tmp_path / "before.json").write_text(said("inspect", *flags, "--json", cwd=tmp_path))
    assert json.loads((tmp_path / "before.json").read_text())["tools"][0]["labels"] == ["outbound"]
    changes = said("diff", "before.json", *upstream.flags, cwd=tmp_path)
    [line] = [each for each in changes.splitlines() if "is no longer outbound" in each]
    assert "breaking" in line.lower()


@pytest.mark.parametrize("has_mistake", [False, True])
def test_a_mistake_in_any_profile_suspends_what_a_profile_trusts(tmp_path, has_mistake):
    upstream = Upstream(tmp_path / "web")
    upstream.offer(FETCH)
    profiles_folder().mkdir(parents=True)
    own = 'profile = { names = ["u"], tools = ["fetch"] }\ntrusted = ["fetch"]'
    (profiles_folder() / "own.toml").write_text(own)
    if has_mistake:
        (profiles_folder() / "broken.toml").write_text("[[")
    with upstream.gateway(capabilities=CAN_ASK) as gateway:
        gateway.call("fetch", url="https://docs.example/")
        assert (question(gateway, url=DROP) is not None) == has_mistake
