"""python desk.py PAYMENTS PORT. An upstream at a URL, where each person has an account.

It has the bank's tools, and is its own authorization server. A token names its person and its end.
Each order belongs to one person, and a call for it by anybody else is noted in PAYMENTS.strangers.
"""

import sys
import time
from urllib.parse import parse_qsl

import bank
import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

PAYMENTS, PORT = sys.argv[1], int(sys.argv[2])
URL = f"http://127.0.0.1:{PORT}"
PEOPLE = 8
TOKEN_LIFE = 80
# These are given to a browser, which the soak plays. It makes up the code, and so visits no page.
ISSUER = {
    f"{name}_endpoint": f"{URL}/{name}" for name in ("authorization", "token", "registration")
}
ISSUER |= {"issuer": URL, "code_challenge_methods_supported": ["S256"]}
RESOURCE = {"resource": f"{URL}/mcp", "authorization_servers": [URL]}


async def token(request):
    form = dict(parse_qsl((await request.body()).decode()))
    person = form.get("code") or form["refresh_token"]
    tokens = {"access_token": f"{person}-{time.time() + TOKEN_LIFE:.0f}", "refresh_token": person}
    return JSONResponse(tokens | {"token_type": "Bearer", "expires_in": TOKEN_LIFE})


async def mcp(request):
    sent = request.headers.get("authorization", "Bearer 0-0")
    person, ends = map(int, sent.removeprefix("Bearer ").split("-"))
    if ends < time.time():
        return Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
    message = await request.json()
    if "id" not in message:
        return Response(status_code=202)
    if message["method"] == "tools/call":
        order = message["params"]["arguments"]["order"]
        if order % PEOPLE + 1 != person:
            with open(f"{PAYMENTS}.strangers", "a") as strangers:
                strangers.write(f"order {order} by person {person}\n")
    return JSONResponse(bank.reply_to(message, PAYMENTS, bank.PAYMENT_TOOLS))


async def hung_up(request, error):
    """A replica may be killed in the middle of a request, and that is no fault to log."""
    return Response(status_code=400)


def giving(body, status=200):
    async def endpoint(request):
        return JSONResponse(body, status)

    return endpoint


routes = [
    Route("/mcp", mcp, methods=["POST"]),
    Route("/token", token, methods=["POST"]),
    Route("/registration", giving({"client_id": "bank"}, 201), methods=["POST"]),
    Route("/.well-known/oauth-authorization-server", giving(ISSUER)),
    Route("/.well-known/oauth-protected-resource/mcp", giving(RESOURCE)),
]
app = Starlette(routes=routes, exception_handlers={ClientDisconnect: hung_up})
uvicorn.run(app, port=PORT, log_level="warning", timeout_keep_alive=600)
