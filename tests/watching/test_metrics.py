import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from approvals.test_over_http import BOB, Branch
from gateway.harness import Upstream
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.testclient import TestClient
from support import jobs
from support.http_server import HttpServer, Response
from support.project_cli import invoke
from support.stdio import StdioServer, wait_until

from mcptoolforge import MCPServer, Principal
from mcptoolforge.errors import ConfigurationError

TOKEN = "MCPTOOLFORGE_METRICS_TOKEN"
SHOP = """
import prometheus_client
from mcptoolforge import MCPServer, OutcomeUnknownError
from mcptoolforge.rules import Allow, Deny

server = MCPServer("shop", metrics=True, without_elicitation="approve")
server.add_read(lambda: 1, name="ping")
server.add_read(lambda: 1 / 0, name="fail")
server.add_write(lambda: 1, name="pay")
server.add_write(lambda: 1, name="note", confirm=False)
server.add_write(
    lambda size: 1, name="ruled", rules=[Allow(), Deny("No.", when=lambda size: size > 1)]
)
server.add_prompt(lambda: "Hello", name="greet")
server.add_resource("notes://{day}", lambda day: day, name="notes")
prometheus_client.Counter("shop_openings", "Its own metric.").inc()

@server.write
def lose() -> None:
    raise OutcomeUnknownError("The bank did not answer.")
"""


class Scrape:
    def __init__(self, server, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        response = Response("GET", server.root + "/metrics", headers=headers)
        assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
        self.text = response.text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, metric, /, **labels):
        """The sum of the samples that have these labels, or None if there is none."""
        values = [
            each.value
            for each in self.samples
            if each.name == f"mcptoolforge_{metric}" and each.labels.items() >= labels.items()
        ]
        return sum(values) if values else None


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "server.py").write_text(SHOP)
    with HttpServer.run("--store", tmp_path / "store.db", cwd=tmp_path) as server:
        yield server


def test_calls_are_counted_and_timed_and_no_invented_name_is_a_label(shop):
    client = shop.client()
    for name in ("ping", "ping", "fail", "invented1", "invented2"):
        assert client.request("tools/call", {"name": name}).messages
    for name in ("greet", "invented3"):
        assert client.request("prompts/get", {"name": name}).messages
    for uri in ("notes://invented4", "invented5://a"):
        assert client.request("resources/read", {"uri": uri}).messages
    assert client.request("invented6").messages
    scrape = Scrape(shop)
    assert "invented" not in scrape.text
    assert scrape("calls_total") == scrape("call_duration_seconds_count") == 9
    assert scrape("calls_total", server="shop", name="ping", outcome="ok") == 2
    assert scrape("calls_total", name="fail", outcome="error") == 1
    assert scrape("calls_total", method="tools/call", name="", outcome="invalid") == 2
    assert scrape("calls_total", method="prompts/get", name="greet") == 1
    assert scrape("calls_total", method="resources/read", name="") == 2
    assert scrape("call_duration_seconds_sum", name="ping") > 0
    assert "shop_openings_total 1.0" in scrape.text


def test_a_decision_is_counted_once_however_often_it_is_resent(shop):
    client = shop.client(capabilities=jobs.ASKS)
    for answer in (jobs.YES, {"action": "decline"}):
        params = jobs.confirmed(client, "pay", answer)
        for _ in range(2):
            client.result("tools/call", params)
    client.call("note")
    client.call("ruled", size=1)
    client.call("ruled", size=2)
    samples = [each for each in Scrape(shop).samples if each.name == "mcptoolforge_decisions_total"]
    assert {(each.labels["tool"], each.labels["decision"]): each.value for each in samples} == {
        ("pay", "accepted"): 1,
        ("pay", "declined"): 1,
        ("note", "not asked"): 1,
        ("ruled", "allowed by rule"): 1,
        ("ruled", "refused by rule"): 1,
    }


def test_what_waits_for_a_person_is_counted_in_the_store(shop):
    before = Scrape(shop)
    assert [before(each) for each in ("store_up", "approvals_waiting", "outcomes_unknown")] == [
        1,
        0,
        0,
    ]
    client = shop.client(capabilities=jobs.ASKS)
    client.result("tools/call", jobs.confirmed(client, "lose"))
    shop.client().call("pay")
    wait_until(lambda: Scrape(shop)("approvals_waiting") == 1, 90)
    assert Scrape(shop)("outcomes_unknown") == 1


def test_requests_for_approval_are_counted_until_they_are_decided(tmp_path):
    with Branch.start(tmp_path, "--metrics", **{TOKEN: "a-scrapers-token"}) as branch:

        def waiting():
            return Scrape(branch, "a-scrapers-token")("approvals_waiting")

        approved, declined, _ = map(branch.ask, (1, 2, 3))
        assert waiting() == 3
        branch.decide(BOB, approved).raise_for_status()
        branch.decide(BOB, declined, "decline").raise_for_status()
        wait_until(lambda: waiting() == 1 and branch.made(1), 90)
        assert Scrape(branch, "a-scrapers-token")("decisions_total", decision="approved") == 1


def test_a_write_whose_process_died_is_unknown_and_a_declined_one_is_not(tmp_path):
    workshop = jobs.Workshop(tmp_path)
    with StdioServer(
        "-m", "mcptoolforge", "run", "--file", jobs.FILE, env=workshop.env, capabilities=jobs.ASKS
    ) as doomed:
        doomed.result("tools/call", jobs.confirmed(doomed, "pay", {"action": "decline"}, name="a"))
        doomed.send("tools/call", jobs.confirmed(doomed, "pay", name="b"))
        workshop.wait_for("b.began")
        doomed.process.kill()
    with HttpServer.run("--file", jobs.FILE, "--metrics", env=workshop.env) as server:
        flags = "--name", "workshop", "--store", str(tmp_path / "store.db"), "--outcome", "unknown"
        wait_until(lambda: invoke("audit", "--jsonl", *flags, cwd=tmp_path).stdout, 60)
        assert Scrape(server)("outcomes_unknown") == 1


def test_a_store_that_is_down_gives_no_counts(tmp_path):
    (tmp_path / "store.db").write_text("This is not a database. " * 100)
    server = MCPServer("damaged", metrics=True, store=tmp_path / "store.db")
    with web(server) as client:
        text = client.get("/metrics").text
    assert 'mcptoolforge_store_up{server="damaged"} 0.0' in text
    assert "approvals_waiting" not in text


def test_a_task_is_counted_once_with_its_outcome(tmp_path):
    env = jobs.Workshop(tmp_path).env
    with HttpServer.run("--file", jobs.FILE, "--metrics", env=env) as server:
        client = server.client(capabilities=jobs.TASKS)
        jobs.poll(client, client.call("failing_task", how="tool"))
        scrape = Scrape(server)
    counts = [scrape("calls_total", outcome=each) for each in ("handed_to_task", "error")]
    assert counts == [1, 1]


def test_every_worker_gives_the_sum_of_all(tmp_path):
    env = jobs.Workshop(tmp_path).env | dict.fromkeys(["TMPDIR", "TEMP"], tmp_path)
    with HttpServer.run("--file", jobs.FILE, "--metrics", "--workers", 2, env=env) as server:
        pids = []

        def reaches_both():
            with ThreadPoolExecutor(4) as pool:
                pids.extend(pool.map(lambda _: jobs.text_of(server.client().call("pid")), range(4)))
            return len(set(pids)) == 2

        wait_until(reaches_both, 90)
        assert {Scrape(server)("calls_total", name="pid") for _ in range(6)} == {len(pids)}
        assert len(list(tmp_path.glob("mcptoolforge-metrics-*"))) == 1
    if sys.platform != "win32":  # There the test's way to end a process leaves it no time.
        assert list(tmp_path.glob("mcptoolforge-metrics-*")) == []


def test_upstreams_are_up_or_down(tmp_path):
    servers = {"good": Upstream(tmp_path / "good").entry}
    servers["bad"] = {"command": sys.executable, "args": ["-c", "pass"]}
    (tmp_path / "host.json").write_text(json.dumps({"mcpServers": servers}))
    with HttpServer.run("--mcp-config", tmp_path / "host.json", "--metrics") as server:
        wait_until(lambda: Scrape(server)("upstream_up", upstream="good"), 60)
        assert Scrape(server)("upstream_up", upstream="bad") == 0


def web(server, **options):
    return TestClient(server.http_app(**options), base_url="http://127.0.0.1")


def test_a_scrape_may_name_an_address_but_no_strange_host_or_origin():
    with web(MCPServer("open"), metrics=True, allowed_hosts=["mcp.example.com"]) as client:
        for host in ("10.1.2.3:8000", "[fd00::5]:8000", "mcp.example.com"):
            assert client.get("/metrics", headers={"Host": host}).status_code == 200
        assert client.get("/metrics", headers={"Host": "other.example"}).status_code == 403
        assert client.get("/metrics", headers={"Origin": "http://other.example"}).status_code == 403
        assert client.post("/mcp", headers={"Host": "10.1.2.3:8000"}).status_code == 403
        assert client.post("/metrics").status_code == 405


def test_with_auth_only_the_scrapers_token_reads_them(monkeypatch):
    server = MCPServer("guarded", metrics=True, auth={"clerk": Principal("clerk")}.get)
    with pytest.raises(ConfigurationError, match=f"Set {TOKEN}"):
        server.http_app()
    monkeypatch.setenv(TOKEN, "s3cret\n")
    with web(server) as client:
        assert client.get("/metrics").status_code == 401
        for token, status in (("clerk", 401), ("s3cre", 401), ("s3cret", 200)):
            headers = {"Authorization": f"Bearer {token}", "Host": "pod.internal"}
            assert client.get("/metrics", headers=headers).status_code == status
        assert client.post("/mcp", headers={"Authorization": "Bearer s3cret"}).status_code == 401


def test_a_parent_serves_them_and_a_server_of_reads_gets_no_store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    app = MCPServer("reader", metrics=True).http_app()
    parent = Starlette(routes=app.routes, lifespan=app.lifespan)
    with TestClient(parent, base_url="http://127.0.0.1") as client:
        text = client.get("/metrics").text
    assert "mcptoolforge_calls" in text and "store_up" not in text
    assert list(tmp_path.iterdir()) == []


def test_they_are_off_by_default_and_the_missing_extra_is_named():
    program = """
import sys
sys.modules["prometheus_client"] = None
from starlette.testclient import TestClient
from mcptoolforge import MCPServer

with TestClient(MCPServer().http_app(), base_url="http://127.0.0.1") as client:
    print(client.get("/metrics").status_code)
MCPServer().run("http", port=0, metrics=True)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stdout.strip() == "404"
    assert "needs the 'metrics' extra" in ended.stderr and "Traceback" not in ended.stderr
