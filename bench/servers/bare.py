"""python bare.py [PORT]. The floor: asyncio and pydantic, with no protocol beyond the benchmark's.

It validates arguments, runs each call in a task and sync tools in a thread, and writes a result as
text and as structured content. It checks nothing else, and handles no error.
"""

import asyncio
import inspect
import os
import sys

import workload
from pydantic import TypeAdapter, create_model
from pydantic_core import from_json, to_json

tools, listed = {}, []
for fn in workload.tools():
    signature = inspect.signature(fn)
    fields = {
        name: (each.annotation, ... if each.default is each.empty else each.default)
        for name, each in signature.parameters.items()
    }
    model, output = create_model(fn.__name__, **fields), TypeAdapter(signature.return_annotation)
    tools[fn.__name__] = fn, model, output, inspect.iscoroutinefunction(fn)
    schemas = {"inputSchema": model.model_json_schema(), "outputSchema": output.json_schema()}
    listed.append({"name": fn.__name__, "description": fn.__doc__, **schemas})


async def answer(data):
    message = from_json(data)
    result = {"tools": listed}
    if message["method"] == "tools/call":
        fn, model, output, is_async = tools[message["params"]["name"]]
        arguments = vars(model.model_validate(message["params"]["arguments"]))
        value = await (fn(**arguments) if is_async else asyncio.to_thread(fn, **arguments))
        text = {"type": "text", "text": output.dump_json(value).decode()}
        result = {"content": [text], "structuredContent": {"value": value}}
    return to_json({"jsonrpc": "2.0", "id": message["id"], "result": result})


async def serve_stdio():
    async def reply(line):
        os.write(1, await answer(line) + b"\n")

    def read():
        for line in os.read(0, 65536).splitlines() or sys.exit():
            running.add(task := loop.create_task(reply(line)))
            task.add_done_callback(running.discard)

    loop, running = asyncio.get_running_loop(), set()
    loop.add_reader(0, read)
    await asyncio.Event().wait()


async def app(scope, receive, send):
    body = await answer((await receive())["body"])
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


if sys.argv[1:]:
    import uvicorn

    quick = {"loop": "uvloop", "http": "httptools", "access_log": False, "log_level": "error"}
    uvicorn.run(app, port=int(sys.argv[1]), lifespan="off", proxy_headers=False, **quick)
else:
    asyncio.run(serve_stdio())
