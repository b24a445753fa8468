"""A real FastAPI application: on a loopback port, and in this process."""

import base64
import contextlib
import socket
import threading
from typing import Annotated

import httpx2
import pytest
import uvicorn
from fastapi import APIRouter, FastAPI, Form, Header, HTTPException, Query, Request, UploadFile
from pydantic import BaseModel
from support.http_service import one

from mcptoolforge import (
    ConfirmationDeclinedError,
    MCPServer,
    Principal,
    ToolExecutionError,
    ToolValidationError,
)
from mcptoolforge.openapi import from_fastapi, from_openapi
from mcptoolforge.testing import MCPTestClient

CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "op"}}
CALL["params"]["_meta"] = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
HEADERS = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "op"}


class Note(BaseModel):
    text: str
    due: int | None = 7
    replies: list["Note"] = []


def notebook():
    notes, router = {}, APIRouter(prefix="/files")

    @contextlib.asynccontextmanager
    async def lifespan(app):
        app.state.is_open = True
        yield {"owner": "team"}
        app.state.is_open = False

    app = FastAPI(title="Notes", lifespan=lifespan, generate_unique_id_function=lambda r: r.name)
    app.state.writes = []

    @app.post("/notes", status_code=201)
    def add(note: Note, idempotency_key: Annotated[str, Header()]):
        app.state.writes.append(idempotency_key)
        notes[str(len(notes) + 1)] = note
        return {"id": str(len(notes))}

    @app.get("/notes")
    def find(request: Request, word: Annotated[list[str], Query()], x_key: str = Header("")):
        return {"words": word, "owner": request.state.owner, "key": x_key}

    @app.get("/notes/{id}")
    def get(id: str) -> Note:
        if id not in notes:
            raise HTTPException(404, f"No note {id}")
        return notes[id]

    @app.get("/notes/{id}/history", include_in_schema=False)
    def history(id: str):
        return "private"

    @app.delete("/notes/{id}", status_code=204)
    def remove(id: str) -> None:
        del notes[id]

    @router.post("/")
    async def upload(file: UploadFile, label: Annotated[str, Form()]):
        return [label, file.filename, list(await file.read())]

    @router.get("/{path:path}")
    def download(path: str):
        return {"path": path}

    app.include_router(router)
    return app


@contextlib.contextmanager
def on_loopback(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, loop="asyncio", ws="none"))
    # It listens already, so a request waits until the server has started.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module", params=["on loopback", "in process"])
def served(request):
    app, headers = notebook(), {"X-Key": "secret"}
    if request.param == "in process":
        yield app, from_fastapi(app, headers=headers)
    else:
        with on_loopback(app) as url:
            yield app, from_openapi(f"{url}/openapi.json", headers=headers)


@pytest.fixture
def writes(served):
    served[0].state.writes.clear()
    return served[0].state.writes


@pytest.fixture
def client(served):
    with MCPTestClient(served[1], answers="accept") as client:
        yield client


def test_it_is_written_and_read(client):
    reply = {"text": "é", "due": 1, "replies": []}
    note = {"text": "Buy milk", "due": None, "replies": [reply]}
    key = client.call_tool("add", note)
    assert client.call_tool("get", key) == note
    assert client.call_tool("remove", key) == "204 No Content"
    with pytest.raises(ToolExecutionError, match=r"404 Not Found.*No note"):
        client.call_tool("get", key)
    assert [asked.message.split()[1] for asked in client.asked] == ["POST", "DELETE"]


def test_a_resent_confirmation_makes_one_request(client, writes):
    first = client.call_tool("add", {"text": "Once"})
    assert [client.resend(), client.resend()] == [first, first]
    assert len(writes) == 1


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_only_a_yes_makes_a_request(served, writes, revision):
    with MCPTestClient(served[1], revision=revision) as client:
        with pytest.raises(ConfirmationDeclinedError):
            client.call_tool("add", {"text": "No"}, answers="decline")
        assert writes == []
        client.call_tool("add", {"text": "Yes"}, answers="accept")
    assert len(writes) == 1


def test_a_query_the_headers_and_the_lifespans_state_arrive(client):
    found = client.call_tool("find", {"word": ["a b", "c&d"]})
    assert found == {"words": ["a b", "c&d"], "owner": "team", "key": "secret"}


def test_a_file_is_uploaded(client):
    file = base64.b64encode(b"\x00\xff").decode()
    sent = {"file": file, "file_filename": "a.bin", "label": "é"}
    assert client.call_tool("upload", sent) == ["é", "a.bin", [0, 255]]


def test_a_path_value_reaches_no_other_route(client):
    with pytest.raises(ToolValidationError, match="cannot hold '/'"):
        client.call_tool("get", {"id": "1/history"})
    for value in ("1%2Fhistory", "%2e%2e", "1?word=a", "1#a"):
        with pytest.raises(ToolExecutionError) as failure:
            client.call_tool("get", {"id": value})
        assert f'"No note {value}"' in str(failure.value)


def test_a_route_that_takes_a_whole_path_gets_one():
    with MCPTestClient(from_fastapi(notebook())) as client:
        assert client.call_tool("download", {"path": "a/b.txt"}) == {"path": "a/b.txt"}
        with pytest.raises(ToolValidationError):
            client.call_tool("download", {"path": "../notes"})


def test_the_lifespan_runs_with_a_parents_and_search_finds_the_routes():
    app, parent = notebook(), MCPServer("parent", tool_search=True)
    parent.mount(from_fastapi(app), prefix="notes")
    with MCPTestClient(parent, answers="accept") as client:
        assert app.state.is_open
        best = client.call_tool("search_tools", {"query": "add a note"})[0]
        client.call_tool("call_tool", {"name": best["name"], "arguments": {"text": "Hi"}})
        client.resend()
    assert len(app.state.writes) == 1
    assert not app.state.is_open


@pytest.mark.parametrize("way", ["mount", "routes"])
def test_an_app_that_serves_its_own_server_is_started_once(way):
    events = []

    @contextlib.asynccontextmanager
    async def lifespan(app):
        events.append("start")
        async with mcp.lifespan(app) if way == "routes" else contextlib.nullcontext():
            yield {"owner": "team"}
        events.append("stop")

    app = FastAPI(lifespan=lifespan)

    @app.get("/owner", operation_id="op")
    def owner(request: Request):
        return {"owner": request.state.owner}

    mcp = from_fastapi(app).http_app("/mcp")
    if way == "routes":
        app.router.routes += mcp.routes
    else:
        app.mount("/", mcp)
    with on_loopback(app) as url:
        answer = httpx2.post(f"{url}/mcp", json=CALL, headers=HEADERS, timeout=60)
    assert answer.json()["result"]["structuredContent"] == {"owner": "team"}
    assert events == ["start", "stop"]


def test_a_crash_is_a_500_and_is_logged(caplog):
    with (
        MCPTestClient(from_fastapi(notebook()), answers="accept") as client,
        pytest.raises(ToolExecutionError, match="500 Internal Server Error") as failure,
    ):
        client.call_tool("remove", {"id": "gone"})
    assert "KeyError" in caplog.text and "KeyError" not in str(failure.value)


def test_nothing_of_the_callers_request_is_passed_on(service):
    parent = MCPServer("parent", auth=lambda token: Principal("someone"))
    parent.mount(from_openapi(one(), service.url))
    private = {"Authorization": "Bearer private", "Cookie": "s=private", "X-Note": "private"}
    with on_loopback(parent.http_app()) as url:
        assert httpx2.post(f"{url}/mcp", json=CALL, headers=HEADERS, timeout=60).status_code == 401
        answer = httpx2.post(f"{url}/mcp", json=CALL, headers=HEADERS | private, timeout=60)
    assert answer.json()["result"]["structuredContent"] == {"ok": True}
    [received] = service.received
    assert "private" not in f"{received.target} {received.headers}"
