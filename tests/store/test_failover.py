"""A real primary and its standby."""

import psycopg
from support.http_server import HttpServer
from support.jobs import FILE, TASKS, Workshop, confirmed, poll, text_of
from support.postgres import Postgres
from support.project_cli import invoke
from support.stdio import wait_until


def test_writes_and_tasks_follow_the_primary_and_a_clean_failover_ends_nothing(
    tmp_path, monkeypatch
):
    with Postgres() as first, first.standby() as second:
        url = first.new_database()
        # A connection tries the standby first, so it is kept there unless it asks for the primary.
        both = url.replace("@", f"@127.0.0.1:{second.port},")
        shop = Workshop(tmp_path, both)
        with HttpServer.run("--file", FILE, env=shop.env) as server:
            client = server.client(capabilities=TASKS)

            def run_task(name):
                shop.release(name)
                task = client.result("tools/call", confirmed(client, "paying_task", name=name))
                assert poll(client, task)["status"] == "completed"

            run_task("before")
            yeses = [confirmed(client, "pay", name=f"order-{number}") for number in range(30)]
            for number in range(30):
                shop.release(f"order-{number}")
            assert not client.result("tools/call", yeses[0]).get("isError")

            first.stop()
            assert "cannot be used" in text_of(client.result("tools/call", yeses[1]))
            second.promote()
            wait_until(lambda: not client.result("tools/call", yeses[1]).get("isError"))
            assert not any(client.result("tools/call", yes).get("isError") for yes in yeses)
            run_task("after")
        assert all(len(shop.lines(f"order-{number}.began")) == 1 for number in range(30))
        with psycopg.connect(url.replace(str(first.port), str(second.port))) as connection:
            assert connection.execute("SELECT restored_at FROM mcptoolforge_meta").fetchall() == [
                (None,)
            ]
        monkeypatch.setenv("MCPTOOLFORGE_KEYS", shop.env["MCPTOOLFORGE_KEYS"])
        verified = invoke("audit", "--verify", "--store", both, "--name", "workshop", cwd=tmp_path)
        assert verified.exit_code == 0, verified.stderr
