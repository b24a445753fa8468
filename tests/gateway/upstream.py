"""Someone else's server, with nothing of ours in it: `python upstream.py ERA FOLDER [QUIRK]`.

It writes every message to FOLDER/got.jsonl, and lists FOLDER/tools.json if that exists.
"""

import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

ERA, FOLDER, QUIRKS = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
STATELESS = ERA == "stateless"
READ = {"annotations": {"readOnlyHint": True}}
FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
LONG = "1.234567890123456789"
MADE = "2026-01-01T00:00:00Z"
TASK = {"taskId": "t", "createdAt": MADE, "lastUpdatedAt": MADE, "ttlMs": None}
ODD = {
    "content": [{"type": "text", "text": "odd", "later": 1}],
    "structuredContent": {"id": 2**63 + 1},
    "_meta": {"com.example/trace": "t", "mcptoolforge/repeat": True},
    "unheardOf": [None],
}
lock, ids, awaited, listening = threading.Lock(), itertools.count(1), {}, []
roots = []


def tool(name, **more):
    return {"name": name, "description": f"Do {name}.", "inputSchema": {"type": "object"}, **more}


def tools():
    if (FOLDER / "tools.json").exists():
        return json.loads((FOLDER / "tools.json").read_text())
    reads = ["echo", "odd", "files.stat", "3d_render", "ask", "report", "hang", "huge", "endless"]
    reads += ["env", "touch", "flood", "announce"]
    page = {"_meta": {"ui": {"resourceUri": "ui://page"}, "mcptoolforge/x": 1}, "later": 2**63}
    return [
        *(tool(name, **READ) for name in reads),
        tool("chart", **READ, **page),
        tool("refresh", **READ, _meta={"ui": {"visibility": ["app"]}}),
        *map(tool, ["save", "die", "ask_and_save"]),
        {"name": "broken", "inputSchema": "none"},
    ]


def send(**message):
    with lock:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}).replace('"LONG"', LONG) + "\n")
        sys.stdout.flush()


def notify(method, **params):
    if STATELESS and not method.endswith(("progress", "message")):
        params["_meta"] = {"io.modelcontextprotocol/subscriptionId": listening[-1]}
    send(method=f"notifications/{method}", params=params)


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


def ask_twice(params):
    def question(number):
        message = f"{params['arguments'].get('who')} {number}?"
        return {
            "method": "elicitation/create",
            "params": {"message": message, "requestedSchema": FORM},
        }

    names = json.loads(params.get("requestState", "[]"))
    for answer in params.get("inputResponses", {}).values():
        names.append(answer["content"]["name"])
    while len(names) < 2:
        if STATELESS:
            asked = {"confirm": question(len(names))}
            return {
                "resultType": "input_required",
                "inputRequests": asked,
                "requestState": json.dumps(names),
            }
        number = next(ids)
        awaited[number] = queue.SimpleQueue()
        send(id=number, **question(len(names)))
        reply = awaited[number].get()
        if "error" in reply:
            return text(reply["error"]["message"]) | {"isError": True}
        if reply["result"]["action"] != "accept":
            return text(f"Not saved: {reply['result']['action']}") | {"isError": True}
        names.append(reply["result"]["content"]["name"])
    return text(" ".join(names))


def ask_for_roots():
    number = next(ids)
    awaited[number] = queue.SimpleQueue()
    send(id=number, method="roots/list")
    reply = awaited[number].get()
    if "result" in reply:
        roots[:] = [root["uri"] for root in reply["result"]["roots"]]


def call(params):
    name = params["name"]
    if name == "rate":
        return {"content": [], "structuredContent": {"rate": "LONG"}}
    if name == "give":
        return {"content": [], "structuredContent": params["arguments"]["value"]}
    if name == "rate_task":
        return {"resultType": "task", **TASK, "status": "working", "pollIntervalMs": 1}
    if name == "roots":
        return text(" ".join(roots))
    if name == "slow_save":
        while not (FOLDER / "go").exists():
            time.sleep(0.01)
    if name == "pay_and_die":
        threading.Timer(0.02, os._exit, [3]).start()
        return {"resultType": "input_required", "requestState": "working"}
    if name == "die":
        os._exit(3)
    if name == "hang":
        time.sleep(1000)
    if name == "report":
        notify("progress", progressToken=params["_meta"]["progressToken"], progress=1, total=2)
        notify("message", level="debug", data="quiet")
        notify("message", level="error", data="loud")
    if name == "touch":
        notify("resources/updated", uri="notes://today")
    if name == "announce":
        notify("tools/list_changed")
    if name == "flood":
        for _ in range(2000):
            sys.stderr.write(("x" * 99 + "\n") * 100)
    while name == "endless":
        sys.stdout.write("x" * 65536)
    if name.startswith("ask"):
        return ask_twice(params)
    known = {"odd": ODD, "huge": text("x" * 200_000), "env": text(json.dumps(dict(os.environ)))}
    return known.get(name) or text(json.dumps(params.get("arguments")))


def result_of(method, params):
    if (FOLDER / f"hang {method.replace('/', ' ')}").exists():
        time.sleep(1000)
    capabilities = {
        "tools": {"listChanged": True},
        "resources": {"subscribe": True},
        **{name: {} for name in ("prompts", "logging", "completions")},
        "extensions": {"io.modelcontextprotocol/ui": {}, "com.example/own": {"level": 2}},
    }
    said = FOLDER / "instructions.txt"
    greeting = {
        "capabilities": capabilities,
        "instructions": said.read_text() if said.exists() else "Be kind.",
    }
    if method == "server/discover" and STATELESS:
        return greeting | {"supportedVersions": ["2026-07-28"]}
    if method == "initialize" and not STATELESS:
        return greeting | {
            "protocolVersion": "2025-06-18",
            "serverInfo": {"name": "u", "version": "1"},
        }
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        is_last = not tools()[start + 5 :] and "endless-list" not in QUIRKS
        return {"tools": tools()[start : start + 5]} | (
            {} if is_last else {"nextCursor": str(min(start + 5, 50))}
        )
    if method == "tools/call":
        return call(params)
    if method == "tasks/update":
        return {}
    if method == "tasks/get":
        return {**TASK, "status": "completed", "result": call({"name": "rate"})}
    if method == "resources/read":
        return {"contents": [{"uri": params["uri"], "text": f"{FOLDER.name} has {params['uri']}"}]}
    if method == "prompts/get":
        return {"messages": [{"role": "user", "content": {"type": "text", "text": params["name"]}}]}
    return {
        "resources/list": {"resources": [{"uri": "notes://today", "name": "today"}]},
        "resources/templates/list": {
            "resourceTemplates": [{"uriTemplate": FOLDER.name + "://x{/a,b}", "name": "t"}]
        },
        "prompts/list": {"prompts": [{"name": "greet"}]},
        "completion/complete": {"completion": {"values": [json.dumps(params.get("ref"))]}},
        **{
            each: {}
            for each in ("logging/setLevel", "resources/subscribe", "resources/unsubscribe")
        },
    }.get(method)


def serve(message):
    result = result_of(message["method"], message.get("params", {}))
    if result is None:
        send(id=message["id"], error={"code": -32601, "message": "No such method"})
    else:
        send(id=message["id"], result={"resultType": "complete", **result} if STATELESS else result)


if (FOLDER / "down").exists():
    sys.exit("The database is away.")
if "banner" in QUIRKS:
    print("Welcome!\n{not json\nNo line break: ", end="", flush=True)
pids = [os.getpid()]
if "stubborn" in QUIRKS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pids.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"]).pid)
(FOLDER / "pids").write_text(" ".join(map(str, pids)))
(FOLDER / "quirks.json").write_text(json.dumps(QUIRKS))
for line in sys.stdin:
    with (FOLDER / "got.jsonl").open("a") as log:
        log.write(line)
    message = json.loads(line)
    method = message.get("method")
    if method == "server/discover" and "handshake-or-exit" in QUIRKS:
        sys.exit(1)
    if method is None:
        awaited[message["id"]].put(message)
    elif method in QUIRKS:  # A notification after which it asks for roots.
        threading.Thread(target=ask_for_roots, daemon=True).start()
    elif method == "subscriptions/listen":
        listening.append(message["id"])
        notify("subscriptions/acknowledged", notifications=message["params"]["notifications"])
    elif "id" in message and not (method == "server/discover" and "silent" in QUIRKS):
        threading.Thread(target=serve, args=(message,), daemon=True).start()
if "stubborn" in QUIRKS:
    time.sleep(100)
os._exit(0)
