"""Run published servers on their own framework and on this one, and compare what they answer.

    python tests/migration/run.py FOLDER [PACKAGE ...]

Each server gets a virtual environment in FOLDER. It runs with an empty environment, in a network
namespace that has only loopback, so this needs Linux, `unshare` and `ip`.
"""

import argparse
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from servers import SERVERS, Server

PROJECT = Path(__file__).parents[2]
LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "sh", "-c"]
LOOPBACK_ONLY += [f'{shutil.which("ip") or "/usr/sbin/ip"} link set lo up && exec "$@"', "sh"]
SECONDS_FOR_A_REPLY = 90
NEW_HOMES = dict.fromkeys(["FastMCP", "MCPServer", "Context", "Image"], "mcptoolforge.compat")
NEW_HOMES["ToolError"] = "mcptoolforge"
IMPORT = re.compile(r"(?m)^( *)from ((?:fastmcp|mcp\.server)[\w.]*) import ([\w, ]+)")


def install(server: Server, venv: Path) -> None:
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pip = [venv / "bin/pip", "install", "--quiet"]
        subprocess.run([*pip, f"{server.package}=={server.version}", *server.also], check=True)
        # Apart, since our dependencies may be newer than the server's own framework can use.
        subprocess.run([*pip, "--target", venv / "ours", PROJECT], check=True)


def with_new_imports(match: re.Match) -> str:
    indent, module, names = match.groups()
    names = [name.strip() for name in names.split(",")]
    imports = [f"from {NEW_HOMES.get(name, module)} import {name}" for name in names]
    line = indent + "; ".join(imports)
    if module.startswith("mcp.server.fastmcp"):
        return line.replace("import FastMCP", "import SDKFastMCP as FastMCP")
    return line


def move(server: Server, venv: Path) -> Path:
    """A copy of the server's source, in which only imports are changed."""
    [installed] = venv.glob("lib/*/site-packages")
    name = re.sub(r"[-.]", "_", server.package)
    record = (installed / f"{name}-{server.version}.dist-info/RECORD").read_text()
    moved = venv / "moved"
    shutil.rmtree(moved, ignore_errors=True)
    for file in (line.split(",")[0] for line in record.splitlines()):
        if file.startswith("..") or "__pycache__" in file or ".dist-info" in file:
            continue
        (moved / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(installed / file, moved / file)
        if file.endswith(".py"):
            (moved / file).write_text(IMPORT.sub(with_new_imports, (moved / file).read_text()))
    return moved


class Conversation:
    def __init__(self, server: Server, venv: Path, variables: dict[str, str], log: Path) -> None:
        folder = venv / "work"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if server.prepare:
            subprocess.run([venv / "bin/python", "-c", server.prepare], cwd=folder, check=True)
        self._folder = folder
        program, *arguments = server.command.replace("FOLDER", str(folder)).split()
        with log.open("w") as errors:
            self._process = subprocess.Popen(
                [*LOOPBACK_ONLY, venv / "bin" / program, *arguments],
                env={"HOME": str(folder), "PATH": os.defpath, **server.variables, **variables},
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in self._process.stdout:
            self._lines.put(line)
        self._lines.put("")

    def send(self, **message) -> None:
        text = json.dumps({"jsonrpc": "2.0", **message}).replace("FOLDER", str(self._folder))
        self._process.stdin.write(text + "\n")
        self._process.stdin.flush()

    def request(self, method: str, **params) -> dict:
        self.send(id=1, method=method, params=params)
        while line := self._lines.get(timeout=SECONDS_FOR_A_REPLY):
            if line.startswith("{") and "method" not in (reply := json.loads(line)):
                return reply.get("result") or {"error": reply.get("error")}
        raise EOFError

    def end(self) -> None:
        self._process.kill()
        self._process.wait()


def answers(server: Server, venv: Path, variables: dict[str, str], log: Path) -> dict | None:
    """What a client learns from the server, or None if it does not start."""
    conversation = Conversation(server, venv, variables, log)
    try:
        client = {"name": "comparison", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        greeting = conversation.request("initialize", **hello)
        conversation.send(method="notifications/initialized")
        found = {"instructions": greeting.get("instructions") or None}
        tools = conversation.request("tools/list")["tools"]
        log.with_suffix(".json").write_text(json.dumps(tools, indent=1))
        for tool in tools:
            schema = tool["inputSchema"]
            parameters = sorted(schema.get("properties", ())), sorted(schema.get("required", ()))
            found[f"tool {tool['name']}"] = parameters, tool.get("annotations")
        for kind in ("prompts", "resources"):
            listed = conversation.request(f"{kind}/list").get(kind, ())
            found[kind] = sorted(each["name"] for each in listed)
        for number, (name, arguments) in enumerate(server.calls, 1):
            result = conversation.request("tools/call", name=name, arguments=arguments)
            found[f"call {number}, {name}"] = comparable(result)
        return found
    except (EOFError, BrokenPipeError, queue.Empty):
        return None
    finally:
        conversation.end()


def comparable(result: dict) -> dict:
    """Without what is known to differ: JSON's spacing, addresses, and words around an error."""
    if "error" in result or result.get("isError"):
        text = (
            json.dumps(result.get("error")) if "error" in result else result["content"][0]["text"]
        )
        frame = r"^Error (executing|calling) tool \S+: |^Tool \S+ failed with \w+: | \(log ref.*\)$"
        is_masked = re.fullmatch(r"Error executing tool \S+|Tool \S+ failed with \w+ \(.*", text)
        return {"failure": "masked" if is_masked else re.sub(frame, "", text)}
    result = json.loads(re.sub(" at 0x[0-9a-f]+>", ">", json.dumps(result)))
    content = [parsed(block.get("text", block)) for block in result["content"]]
    return {"content": content, "structured": result.get("structuredContent")}


def parsed(text):
    try:
        return json.loads(text)
    except (ValueError, TypeError):
        return text


def compare(server: Server, venv: Path) -> str:
    install(server, venv)
    theirs = answers(server, venv, {}, venv / "theirs.log")
    if theirs is None:
        return f"does not start on its own framework; see {venv / 'theirs.log'}"
    (venv / "answers.json").write_text(json.dumps(theirs, indent=1))
    folders = os.pathsep.join(map(str, [move(server, venv), PROJECT / "src", venv / "ours"]))
    ours = answers(server, venv, {"PYTHONPATH": folders}, venv / "ours.log")
    if ours is None:
        return "does not start: " + (venv / "ours.log").read_text().strip().rpartition("\n")[2]
    for key, answer in theirs.items():
        # A client of the old server misses nothing if the new one adds structured content.
        if key.startswith("call ") and answer.get("structured", ...) is None:
            ours[key]["structured"] = None
    differences = [
        f"  {key}\n    there: {theirs.get(key)!s:.400}\n    here:  {ours.get(key)!s:.400}"
        for key in theirs | ours
        if theirs.get(key) != ours.get(key)
    ]
    tools = sum(key.startswith("tool ") for key in theirs)
    verdict = "differs" if differences else "the same"
    return "\n".join([f"{verdict} ({tools} tools, {len(server.calls)} calls)", *differences])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("packages", nargs="*")
    given = parser.parse_args()
    for server in SERVERS:
        if server.package in given.packages or not given.packages:
            verdict = compare(server, given.folder.resolve() / server.package)
            print(f"{server.package} {server.version}: {verdict}", flush=True)


if __name__ == "__main__":
    main()
