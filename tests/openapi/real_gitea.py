"""A real Gitea, served from the description that it publishes. Run with `make test-gitea`."""

import base64
import socket
import subprocess
import time
from pathlib import Path

import httpx2
import pytest
from support.ports import free_port

from mcptoolforge import ConfirmationDeclinedError, ToolValidationError
from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

PROGRAMS = Path(__file__).parents[2] / ".tools" / "gitea" / "bin"
CONFIG = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""
REPO = {"owner": "tester", "repo": "notes"}


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    """Gives its URL, and the headers of a user who has one repository."""
    folder = tmp_path_factory.mktemp("gitea")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    (folder / "app.ini").write_text(CONFIG.format(folder=folder, port=port))
    command = [PROGRAMS / "gitea", "--config", folder / "app.ini"]
    env = {"HOME": str(folder), "USER": "tester", "PATH": f"{PROGRAMS}:/usr/bin:/bin"}

    def run(*words):
        done = subprocess.run(
            [*command, *words], env=env, cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("migrate")
    user = ["--username", "tester"]
    run(
        "admin",
        "user",
        "create",
        *user,
        "--email",
        "tester@example.com",
        "--random-password",
        "--must-change-password=false",
    )
    token = run("admin", "user", "generate-access-token", *user, "--scopes", "all", "--raw")
    headers = {"Authorization": f"token {token.split()[-1]}"}
    with (
        (folder / "output").open("w") as output,
        subprocess.Popen([*command, "web"], env=env, cwd=folder, stdout=output) as process,
    ):
        try:
            while not is_listening(port):
                assert process.poll() is None, (folder / "output").read_text()
                time.sleep(0.1)
            repo = {"name": "notes", "auto_init": True}
            made = httpx2.post(f"{url}/api/v1/user/repos", json=repo, headers=headers, timeout=60)
            made.raise_for_status()
            yield url, headers
        finally:
            process.kill()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def connect(gitea, **options):
    url, headers = gitea
    server = from_openapi(f"{url}/swagger.v1.json", url, headers=headers, **options)
    return MCPTestClient(server, answers="accept")


def test_a_file_with_slashes_in_its_path_is_written_once_and_read(gitea):
    file = REPO | {"filepath": "docs/my plans/a.md"}
    write = file | {"content": base64.b64encode(b"Buy milk").decode()}
    with connect(gitea) as client:
        with pytest.raises(ConfirmationDeclinedError):
            client.call_tool("repoCreateFile", write, answers="decline")
        assert len(client.call_tool("repoGetAllCommits", REPO)) == 1
        made = client.call_tool("repoCreateFile", write)
        assert client.resend()["commit"]["sha"] == made["commit"]["sha"]
        assert len(client.call_tool("repoGetAllCommits", REPO)) == 2
        assert client.call_tool("repoGetRawFile", file) == "Buy milk"
        assert client.call_tool("repoGetContents", file)["path"] == "docs/my plans/a.md"


def test_a_branch_with_a_slash_is_read_once_an_overlay_allows_it(gitea):
    branch = REPO | {"branch": "feature/a"}
    with connect(gitea) as client:
        client.call_tool("repoCreateBranch", REPO | {"new_branch_name": "feature/a"})
        with pytest.raises(ToolValidationError, match="set slashes for 'branch'"):
            client.call_tool("repoGetBranch", branch)
    action = {
        "target": "$.paths.*[?@.operationId=='repoGetBranch']",
        "update": {"x-mcptoolforge": {"slashes": {"branch": "keep"}}},
    }
    with connect(gitea, overlay={"overlay": "1.1.0", "actions": [action]}) as client:
        assert client.call_tool("repoGetBranch", branch)["name"] == "feature/a"


def test_a_list_is_read_to_its_end_by_what_each_page_says(gitea):
    titles = {f"Issue {number}" for number in range(5)}
    with connect(gitea) as client:
        for title in titles:
            client.call_tool("issueCreateIssue", REPO | {"title": title})
        arguments, pages = REPO | {"limit": 2}, []
        for _ in range(3):
            result = client.request(
                "tools/call", {"name": "issueListIssues", "arguments": arguments}
            )
            pages.append(result["structuredContent"])
            arguments |= pages[-1]["_http"].get("nextPage", {})
    assert {issue["title"] for page in pages for issue in page["items"]} == titles
    assert [page["_http"].get("hasMore") for page in pages] == [True, True, None]
    assert pages[0]["_http"]["total"] == 5
