"""The server inside other apps, in each way that it can be. The argument names the framework."""

import sys

import uvicorn
from fastapi import FastAPI
from served import build
from starlette.applications import Starlette

broken = build()
broken.on_startup(lambda: 1 / 0)
joined = build(auth=True).http_app("/joined/mcp")

framework = {"fastapi": FastAPI, "starlette": Starlette}[sys.argv[1]]
app = framework(routes=joined.routes, lifespan=joined.lifespan)
app.mount("/lazy", build().http_app())
app.mount("/bare", build().http_app("/"))
app.mount("/guarded", build(auth=True).http_app())
app.mount("/broken", broken.http_app())
if sys.argv[1] == "fastapi":

    @app.middleware("http")
    async def tag(request, call_next):
        response = await call_next(request)
        response.headers["X-Parent"] = "yes"
        return response


uvicorn.run(app, port=0, access_log=False)
