"""Plants a secret by each way in, uses a real server in every way, and searches what is left."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2
from support.http_server import HttpServer
from support.jobs import ASKS, TASKS, confirmed, poll, text_of
from support.receivers import endpoint as endpoint
from support.secret_samples import PRIVATE_KEY, SHAPED
from support.stdio import wait_until
from support.stored import files_in

VAULT = Path(__file__).with_name("vault.py")
WAYS = [
    *("read", "write", "declined", "denied", "crashed", "refused", "invalid", "task", "approval"),
    *("schema", "name", "nested header", "url", "rules file", "result"),
    *("bearer", "header", "environment", "upstream's environment", "command line"),
]
PLANTED = {way: f"Planted{number}x{number}Value" for number, way in enumerate(WAYS)} | {
    "card": "5555555555554444",
    "error": SHAPED[0],
    "printed key": SHAPED[1],
    "printed private key": PRIVATE_KEY,
}
RULES = """
secrets = ["ssn"]

[[rules]]
rule = "approval"
tools = ["*run"]
when = "has(args.role)"
by = "finance"
"""
FOR_UPSTREAM = {
    "answer": PLANTED["schema"],
    "password": PLANTED["name"],
    "headers": {"Authorization": f"Basic {PLANTED['nested header']}"},
    "database": f"postgres://ann:{PLANTED['url']}@db/shop",
    "ssn": PLANTED["rules file"],
}


def write(client, tool, answer="accept", /, **arguments):
    return client.result("tools/call", confirmed(client, tool, {"action": answer}, **arguments))


def use_own_tools(client):
    assert PLANTED["bearer"] in text_of(client.call("look_up", word=PLANTED["read"]))
    ways = "write", "bearer", "header", "environment"
    saved = write(client, "save", word=PLANTED["write"])
    assert text_of(saved).split() == [PLANTED[way] for way in ways]
    assert write(client, "save", "decline", word=PLANTED["declined"])["isError"]
    assert client.call("save", word=PLANTED["denied"], note="deny")["isError"]
    assert client.call("save", wrod=PLANTED["invalid"])["isError"]
    assert write(client, "save", word=PLANTED["crashed"], note="crash")["isError"]
    assert write(client, "save", word=PLANTED["refused"], note="refuse")["isError"]


def approve(server, result):
    """Gives what the approver was shown, before and after the write."""
    request = re.search(r"The request is (\w+)", text_of(result))[1]
    url, bob = f"{server.root}/approvals/api/requests/{request}", {"Authorization": "Bearer bob"}
    before = httpx2.get(url, headers=bob).text
    httpx2.post(url, json={"decision": "approve", "version": 1}, headers=bob).raise_for_status()
    wait_until(lambda: httpx2.get(url, headers=bob).json().get("outcome") in ("ok", "error"))
    return before + httpx2.get(url, headers=bob).text


def test_no_planted_secret_is_in_a_file_a_log_a_notice_or_a_metric(tmp_path, endpoint):
    folder = tmp_path / "searched"
    folder.mkdir()
    (tmp_path / "planted.json").write_text(json.dumps(PLANTED))
    (tmp_path / "rules.toml").write_text(RULES)
    env = {
        "PLANTED": str(tmp_path / "planted.json"),
        "RULES": str(tmp_path / "rules.toml"),
        "WEBHOOK": f"http://{endpoint.address}/notices",
        "DB_PASSWORD": PLANTED["environment"],
        "MCPTOOLFORGE_STORE": str(folder / "store.db"),
        "MCPTOOLFORGE_METRICS_TOKEN": "m" * 32,
        "OTEL_TRACES_EXPORTER": "console",
        "OTEL_METRICS_EXPORTER": "console",
    }
    places = {}
    with HttpServer.run("--file", VAULT, "--log-format", "json", env=env, cwd=folder) as server:
        caller = {"token": PLANTED["bearer"], "headers": {"X-API-Key": PLANTED["header"]}}
        client = server.client(capabilities=ASKS, **caller)
        use_own_tools(client)

        patient = server.client(capabilities=TASKS, **caller)
        task = poll(patient, write(patient, "save_slowly", word=PLANTED["task"]))
        assert PLANTED["task"] in text_of(task["result"])

        assert PLANTED["result"] in text_of(write(client, "run", **FOR_UPSTREAM))
        waiting = client.call("charge", word=PLANTED["approval"], card=PLANTED["card"])
        places |= {f"{name}, while it waits": data for name, data in files_in(folder).items()}
        places["inbox"] = approve(server, waiting)
        places["gateway's inbox"] = approve(
            server, client.call("run", **FOR_UPSTREAM, role="admin", file="A_PASSWORD='an old nag'")
        )

        wait_until(lambda: any(b"approval.failed" in post.body for post in endpoint.posts))
        wait_until(lambda: server.stderr.count("That is all.") == 2)
        scrape = httpx2.get(
            f"{server.root}/metrics", headers={"Authorization": "Bearer " + "m" * 32}
        )
        places["metrics"] = scrape.text
        places |= {f"{name}, while it runs": data for name, data in files_in(folder).items()}
        server.process.terminate()
        server.process.wait()
        places["log"] = server.stderr
    places["notices"] = b"".join(post.body for post in endpoint.posts)
    audit = [
        sys.executable,
        "-m",
        "mcptoolforge",
        "audit",
        "--file",
        VAULT,
        "--json",
        "--view",
        "all",
    ]
    places["trail"] = subprocess.check_output(audit, env=os.environ | env, cwd=folder)
    places |= files_in(folder) | files_in(Path.home())
    places = {name: data if type(data) is bytes else data.encode() for name, data in places.items()}

    # Each place has what was done in it, so that finding no secret there means something.
    assert b"admin" in places["gateway's inbox"]
    assert b"old nag" in places["gateway's inbox"] and b"A_PASSWORD" in places["notices"]
    assert b"old nag" not in places["notices"] + places["trail"]
    assert b"[card 4444]" in places["inbox"] and b"(card 4444)" in places["notices"]
    assert b"SMTP_PASSWORD=[secret " in places["trail"] and b"refused by rule" in places["trail"]
    assert b"mcptoolforge_calls_total" in places["metrics"]
    for written in (b"duplicate key", b"Calling tool", b"Event(kind=", b"span_id", b"I was given"):
        assert written in places["log"]
    assert any(name.endswith("-wal, while it runs") and data for name, data in places.items())

    wanted = PLANTED | {"printed private key": PRIVATE_KEY.split("\n")[2]}
    found = [
        (way, place)
        for way, secret in wanted.items()
        for place, data in places.items()
        if secret.encode() in data
    ]
    assert not found, "\n".join(map(str, found))
