"""Time and memory to load an OpenAPI description, and fractions of it, beside FastMCP.

    python bench/openapi.py [FILE]

With no file it loads GitHub's description, which npm fetches into .tools/ the first time.
Each load runs in a new process, from the file on disk to a server with all its tools. Imports are
not counted, and no request is made. A fraction keeps every nth path, and the components that those
paths use. Needs Linux or macOS.
"""

import argparse
import asyncio
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

BASE_URL = "http://127.0.0.1"
GITHUB_VERSION = "24.0.0"
TOOLS = Path(__file__).resolve().parents[1] / ".tools"
EVERY_NTH = (8, 4, 2, 1)

Loader = Callable[[Path], int]


def ours() -> Loader:
    from mcptoolforge.openapi import from_openapi

    def load(path: Path) -> int:
        # A tool's listed schema is made when it is first asked for.
        return len([tool.input_schema for tool in from_openapi(path, BASE_URL).list_tools()])

    return load


def theirs() -> Loader:
    import fastmcp.server.providers.openapi  # noqa: F401  It would be imported inside the load.
    import httpx2
    from fastmcp import FastMCP

    client = httpx2.AsyncClient(base_url=BASE_URL)

    def load(path: Path) -> int:
        server = FastMCP.from_openapi(json.loads(path.read_bytes()), client)
        return len(asyncio.run(server.list_tools()))

    return load


LIBRARIES = {"mcptoolforge": ours, "fastmcp": theirs}


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def measure(library: str, path: Path) -> dict[str, float]:
    load = LIBRARIES[library]()
    memory, wall, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
    tools = load(path)
    return {
        "tools": tools,
        "wall s": time.perf_counter() - wall,
        "CPU s": time.process_time() - cpu,
        "added MB": peak_megabytes() - memory,
        "peak MB": peak_megabytes(),
    }


def fraction(description: dict[str, Any], nth: int) -> dict[str, Any]:
    paths = dict(list(description["paths"].items())[::nth])
    components: dict[str, dict[str, Any]] = {}
    waiting: list[Any] = [paths]
    while waiting:
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, dict):
            waiting += node.values()
            if str(node.get("$ref")).startswith("#/components/"):
                kind, name = node["$ref"].split("/")[2:4]
                if name not in components.setdefault(kind, {}):
                    components[kind][name] = description["components"][kind][name]
                    waiting.append(components[kind][name])
    kept = {key: description[key] for key in ("openapi", "info")}
    return kept | {"paths": paths, "components": components}


def github_description() -> Path:
    file = TOOLS / f"api.github.com-{GITHUB_VERSION}.json"
    if file.exists():
        return file
    if not shutil.which("npm"):
        sys.exit("npm is needed to fetch GitHub's description. Install it, or give a file.")
    TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=TOOLS) as folder:
        command = ["npm", "pack", "--loglevel=error", f"@octokit/openapi@{GITHUB_VERSION}"]
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        member = "package/generated/api.github.com.json"
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
            archive.extract(member, folder, filter="data")
        return Path(folder, member).replace(file)


def in_new_process(*arguments: object) -> str:
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def compare(file: Path, rounds: int) -> None:
    columns = ("tools", "wall s", "CPU s", "added MB", "peak MB")
    print("| Part | File MB | Library |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 3) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for nth in EVERY_NTH:
            path = file if nth == 1 else Path(folder, f"{nth}.json")
            if nth > 1:
                # Not in this process: on Linux a child starts with its parent's peak memory.
                path.write_text(in_new_process(file, "--fraction", nth))
            runs: dict[str, list[dict[str, float]]] = {library: [] for library in LIBRARIES}
            for library in [*LIBRARIES] * rounds:
                runs[library].append(json.loads(in_new_process(path, "--measure", library)))
            for library, results in runs.items():
                medians = [statistics.median(each[name] for each in results) for name in columns]
                cells = (
                    f"{m:.2f}" if n.endswith(" s") else f"{m:.0f}"
                    for n, m in zip(columns, medians, strict=True)
                )
                size = path.stat().st_size / 1e6
                print(f"| 1/{nth} | {size:.1f} | {library} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path, nargs="?", help="an OpenAPI description in JSON")
    parser.add_argument("--rounds", type=int, default=3, help="loads for each median")
    parser.add_argument("--measure", choices=LIBRARIES, help=argparse.SUPPRESS)
    parser.add_argument("--fraction", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.file)))
    elif options.fraction:
        print(
            json.dumps(fraction(json.loads(options.file.read_bytes()), options.fraction), indent=2)
        )
    else:
        compare(options.file or github_description(), options.rounds)


if __name__ == "__main__":
    main()
