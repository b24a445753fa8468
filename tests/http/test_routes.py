"""`http_app().routes` among a parent's own."""

import pytest
from fastapi import APIRouter, FastAPI
from starlette.responses import JSONResponse
from starlette.routing import Mount
from starlette.testclient import TestClient

from mcptoolforge import MCPServer, Principal

HELLO = {"id": 1, "jsonrpc": "2.0", "method": "initialize", "params": {"protocolVersion": "1"}}


def joined(mcp, prefix):
    return FastAPI(routes=mcp.routes, lifespan=mcp.lifespan)


def included(mcp, prefix):
    app = FastAPI(lifespan=mcp.lifespan)
    app.include_router(APIRouter(routes=mcp.routes), prefix=prefix)
    return app


def mounted(mcp, prefix):
    return FastAPI(routes=[Mount(prefix, routes=mcp.routes)], lifespan=mcp.lifespan)


def make_app(**options):
    server = MCPServer("shop", **options)
    server.custom_route("/orders/{id:int}")(lambda request: JSONResponse(request.path_params))
    return server.http_app()


def visit(app, **options):
    return TestClient(app, base_url="http://localhost", follow_redirects=False, **options)


@pytest.mark.parametrize(("make", "prefix"), [(joined, ""), (included, ""), (included, "/api")])
def test_the_parents_own_health_page_wins(make, prefix):
    app = make(make_app(), prefix)
    app.get(prefix + "/health")(lambda: JSONResponse({"database": "down"}, 503))
    with visit(app) as client:
        page = client.get(prefix + "/health")
    assert (page.status_code, page.json()) == (503, {"database": "down"})


@pytest.mark.parametrize("root_path", ["", "/proxy"])
@pytest.mark.parametrize(
    ("make", "declared", "prefix"),
    [
        (joined, "", ""),
        (included, "/api/v1", "/api/v1"),
        (included, "/mcp", "/mcp"),
        (included, "/{tenant}", "/acme"),
        (mounted, "/api", "/api"),
    ],
)
def test_every_path_is_served_under_a_prefix(make, declared, prefix, root_path):
    with visit(make(make_app(), declared), root_path=root_path) as client:
        for path in ("/mcp", "/mcp/"):
            reply = client.post(root_path + prefix + path, json=HELLO).json()
            assert reply["result"]["serverInfo"]["name"] == "shop"
        assert client.get(f"{root_path}{prefix}/orders/007").json()["id"] == 7
        assert client.get(f"{root_path}{prefix}/health").json() == {"status": "ok"}
        assert client.get(f"{root_path}{prefix}/health/more").status_code == 404


@pytest.mark.parametrize("make", [included, mounted])
def test_under_a_prefix_a_refusal_points_to_metadata_that_is_there(make):
    with visit(make(make_app(auth=lambda token: Principal(token)), "/api")) as client:
        challenge = client.post("/api/mcp", json=HELLO).headers["www-authenticate"]
        metadata = client.get(challenge.split('"')[1]).json()
    assert metadata["resource"] == "http://localhost/api/mcp"
